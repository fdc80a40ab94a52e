"""The commands, with a remote model as the default one."""

import json
from socket import socket as Socket

from tests.support.chat_server import chat_server, completion, refusal
from tests.support.pictures import QUARTERS, encode
from tests.support.service import next_event, serving, set_queries, vlmstream
from tests.support.waiting import wait_for

KEY = "sk-not-to-be-shown"


def test_a_remote_models_answers_and_failures_reach_a_stream(tmp_path):
    replies = [completion("Yes."), completion("Who knows?"), refusal(401, f"bad key {KEY}")]
    with chat_server(lambda _: replies.pop(0) if len(replies) > 1 else replies[0]) as remote:
        flags, env = ["--model-url", remote.url, "--model", "big"], {"VLMSTREAM_MODEL_API_KEY": KEY}
        with serving(tmp_path / "log", *flags, env=env) as server, server.socket("s") as socket:
            set_queries(socket, {"kind": "yes_no", "prompt": "Is it?", "alert": {}})
            socket.send(encode(QUARTERS))
            result = next_event(socket, "result")
            assert (result["value"], result["probability"], result["model"]) == (True, None, "default")
            assert next_event(socket, "alert")["state"] == "started"
            socket.send(encode(QUARTERS))
            assert next_event(socket, "result")["reused"]
            socket.send(encode(255 - QUARTERS))
            error = next_event(socket, "error")
            health = server.http.get("/healthz")
            assert error["code"] == "model_failed"
            assert health.json()["models"]["default"]["runner"] == "remote"
    assert remote.calls[0].headers["Authorization"] == f"Bearer {KEY}"
    assert KEY not in json.dumps(error) + health.text + server.log.read_text()


def test_healthz_says_that_a_remote_models_server_is_down_until_it_is_back(tmp_path):
    def model():
        health = server.http.get("/healthz")
        assert health.status_code == 200
        return health.json()["models"]["default"]

    with Socket() as placeholder:  # which refuses connections, and keeps the port ours
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        flags = ["--model-url", f"http://127.0.0.1:{port}/v1?key={KEY}", "--model", "big"]
        with serving(tmp_path / "log", *flags) as server:
            wait_for(lambda: model()["state"] == "failed")
            assert "connection" in (error := model()["error"]) and KEY not in error
            placeholder.close()
            with chat_server(lambda _: completion("OK"), port):
                wait_for(lambda: model()["state"] == "ready")
                assert model()["error"] is None


def test_doctor_asks_each_remote_model(tmp_path):
    gone = {"url": "http://127.0.0.1:1/v1", "model": "m", "timeout_s": 1}
    (file := tmp_path / "settings.json").write_text(json.dumps({"models": {"gone": gone}}))
    with chat_server(lambda _: completion("Yes")) as remote:
        flags = ["--config", file, "--model-url", remote.url, "--model", "big", "--detector", tmp_path]
        lines = vlmstream("doctor", *flags).stdout
    assert "ok      model: big: its server answers about an image, without probabilities" in lines
    assert "FAILED  model gone: m: " in lines


def test_bench_times_only_the_engine():
    assert "bench times the engine" in vlmstream("bench", "--runner", "transformers").stderr
