from contextlib import ExitStack
from datetime import datetime

import pytest
from websockets.exceptions import ConnectionClosedError

from tests.support.oracle import Oracle, noise
from tests.support.pictures import encode
from tests.support.service import next_event, read_until, set_queries
from tests.support.waiting import wait_for

ASK = {"id": "q", "kind": "ask", "prompt": "Hello", "max_tokens": 12}


def test_a_frames_events(server, tiny_model):
    with server.socket("events", "?tokens=true") as socket:
        assert socket.protocol.extensions == []  # no compression
        set_queries(socket, ASK)
        socket.send(encode(noise(0)))
        connecting, live, *tokens, result = read_until(socket, "result")
    assert (connecting["state"], live["state"]) == ("connecting", "live")
    oracle = Oracle(tiny_model)
    text = oracle.tokenizer.decode(
        oracle.generate(oracle.inputs([noise(0)], "Hello"), 12), skip_special_tokens=True
    )
    text = text.lstrip().rstrip("\ufffd")  # a character that is never finished is left out
    assert "".join(token["text"] for token in tokens) == text != ""
    assert datetime.fromisoformat(result.pop("time")).tzinfo
    latency = result.pop("latency_ms")
    assert latency.pop("total") == pytest.approx(sum(latency.values()), abs=0.1)
    assert set(latency) == {"queue", "preprocess", "prefill", "decode"}
    work = result.pop("work")
    assert work["patches"] == 16 and work["tokens"] > 4 and len(work) == 2
    assert result == {
        "type": "result",
        "stream": "events",
        "query": "q",
        "kind": "ask",
        "prompt": "Hello",
        "model": "default",
        "frame": 0,
        "pts": None,
        "value": text,
        "probability": None,
        "finish": "stop",
        "reused": False,
    }
    wait_for(lambda: server.http.get("/v1/streams/events").status_code == 404)


def test_many_streams_each_get_the_answers_to_their_own_pictures(server, tiny_model):
    oracle, prompts = Oracle(tiny_model), ["Is there a person?", "Is it?"]
    with ExitStack() as stack:
        sockets = [stack.enter_context(server.socket(f"many{number}")) for number in range(12)]
        for socket in sockets:
            set_queries(socket, *({"kind": "yes_no", "prompt": prompt} for prompt in prompts))
        for frame in range(3):
            for number, socket in enumerate(sockets):
                socket.send(encode(noise(100 * frame + number)))
            for number, socket in enumerate(sockets):
                for result in (next_event(socket, "result") for _ in prompts):
                    expected = oracle.probability_of_yes(
                        oracle.inputs([noise(100 * frame + number)], result["asked"])
                    )
                    assert result["probability"] == pytest.approx(expected, abs=1e-4)
                    assert (result["frame"], result["value"]) == (frame, expected >= 0.5)


def test_mistakes_get_errors_and_the_socket_goes_on(server):
    with server.socket("mistakes") as socket:
        set_queries(socket, ASK)
        for message, code, frame in [
            (b"", "bad_frame", 0),
            (encode(noise(0), "JPEG")[:-99], "bad_frame", 1),
            (bytes(20_000_001), "limit_exceeded", 2),  # over uvicorn's own limit too
            ("hello", "bad_message", None),
            ("[]", "bad_message", None),
            ('{"type": "queries"}', "bad_message", None),
            (" " * 3_000_000, "limit_exceeded", None),
            ('{"type": "queries", "queries": [{"kind": "\\ud800"}]}', "bad_query", None),
        ]:
            socket.send(message)
            error = next_event(socket, "error")
            assert (error["code"], error.get("frame")) == (code, frame)
        socket.send(encode(noise(0)))
        assert [(event["type"], event["frame"]) for event in read_until(socket, "result")] == [("result", 3)]


def test_a_query_too_long_for_the_model_fails_alone(server):
    with server.socket("long") as socket:
        set_queries(socket, ASK | {"id": "long", "max_tokens": 1024}, ASK)
        socket.send(encode(noise(0)))
        *_, error, result = read_until(socket, "result")
    assert (error["code"], error["query"], result["query"]) == ("bad_query", "long", "q")
    assert "the model holds 512" in error["message"]


def test_a_bad_id_is_explained_before_the_socket_closes(server):
    with server.socket("a.b") as socket:
        assert "an id is" in next_event(socket, "error")["message"]
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.recv()
