"""Teaching. These tests need only a model with features, so they run on Ray too."""

import base64
import json
from contextlib import contextmanager

import numpy as np
import pytest

from tests.support.pictures import decode, encode, looks_like
from tests.support.service import next_event, set_queries
from tests.support.waiting import wait_for

GATE = {"id": "gate", "kind": "yes_no", "prompt": "Is the gate open?"}
EXAMPLES = "/v1/streams/yard/queries/gate/examples"


def yard(state, seed=0):
    """A fixed view, whose left quarter shows its state."""
    blocks = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    blocks[:, :4] = np.random.default_rng(100 + state).integers(0, 256, (16, 4, 3), np.uint8)
    return blocks.repeat(8, 0).repeat(8, 1)


def data_url(picture):
    return f"data:image/png;base64,{base64.b64encode(encode(picture)).decode()}"


def teach(server, value, picture=None, **fields):
    given = fields if picture is None else {"image_url": data_url(picture)}
    response = server.http.post(EXAMPLES, json={"value": value, **given})
    assert response.status_code == 201, response.text
    return response.json()


def ask(socket, picture):
    socket.send(encode(picture))
    return next_event(socket, "result")


@contextmanager
def watching(server, query=GATE, **fields):
    with server.put("yard", queries=[query], **fields), server.socket("yard") as socket:
        yield socket


@pytest.mark.parametrize("change_gate", [False, True])
def test_an_example_of_each_answer_changes_the_next_result(server, change_gate):
    with watching(server, change_gate=change_gate) as socket:
        ask(socket, yard(0))
        alone = ask(socket, yard(1))
        teach(server, not alone["value"])
        assert server.http.get(EXAMPLES).json()["needs"] == [alone["value"]]
        assert "taught" not in ask(socket, yard(1))
        other = teach(server, alone["value"], frame=0)
        taught = ask(socket, yard(1))
        assert (taught["taught"], taught["unfamiliar"], taught["value"]) == (True, False, not alone["value"])
        assert taught["untaught"]["value"] == alone["value"]
        assert ask(socket, yard(0))["value"] == alone["value"]
        assert looks_like(decode(server.http.get(other["picture"]).content), yard(0), 20)

        assert server.http.delete(other["picture"]).status_code == 204
        assert "taught" not in ask(socket, yard(1))


def test_examples_outlast_a_rewording_that_keeps_them_and_a_crop_but_not_their_stream(server):
    choice = {"id": "gate", "kind": "choice", "prompt": "How is it?", "choices": ["open", "shut"]}
    with watching(server, choice) as socket:
        for value, state in [("open", 1), ("shut", 0)] * 2:
            teach(server, value, yard(state))
        changed = choice | {"prompt": "And now?", "crop": {"x_max": 0.5}}
        server.http.put("/v1/streams/yard/queries/gate", json=changed).raise_for_status()
        assert server.http.post(f"{EXAMPLES}/keep").json()["taught"]
        results = [ask(socket, yard(state)) for state in (0, 1)]
        assert [(r["value"], r["unfamiliar"]) for r in results] == [("shut", False), ("open", False)]
        assert results[1]["probabilities"]["open"] == results[1]["probability"] > 0.5
        listed = server.http.get(EXAMPLES).json()
        assert (listed["right"], listed["checked"], listed["warnings"]) == (4, 4, [])
        assert {example["prompt"] for example in listed["examples"]} == {"And now?"}
        assert "examples" not in json.dumps(server.stream("yard")["queries"])
    with watching(server, choice):
        assert server.http.get(EXAMPLES).json()["examples"] == []


def test_a_taught_answer_drives_rules_and_when(server):
    with server.socket("yard") as socket:
        set_queries(socket, GATE)
        is_yes = ask(socket, yard(0))["value"]
        teach(server, is_yes, yard(1))
        teach(server, not is_yes, yard(0))
        yes, no = (yard(1), yard(0)) if is_yes else (yard(0), yard(1))
        set_queries(socket)
        ask_after = {"id": "after", "kind": "caption", "when": "gate", "max_tokens": 1}
        socket.send(encode(no))
        set_queries(socket, GATE | {"alert": {}}, ask_after)
        assert [next_event(socket, "result")["finish"] for _ in range(2)] == ["stop", "skipped"]
        socket.send(encode(yes))
        alert = next_event(socket, "alert")
    wait_for(lambda: "error" in server.stream("yard"))
    teach(server, True, alert=alert["id"])  # the page that made the stream is closed
    with server.socket("yard") as socket:
        set_queries(socket, GATE)
        assert ask(socket, yes)["value"] is True
        assert len(server.http.get(EXAMPLES).json()["examples"]) == 3
    assert server.http.delete(EXAMPLES).status_code == 204
    server.http.delete(f"/v1/alerts/{alert['id']}")
    wait_for(lambda: "error" in server.stream("yard"))


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        (GATE, {"value": "maybe"}, 400, "must be true or false"),
        (GATE, {}, 400, "value"),
        (GATE, {"value": True}, 404, "not answered a frame yet"),
        (GATE, {"value": True, "frame": 7}, 404, "no longer kept"),
        (GATE, {"value": True, "alert": "gone"}, 404, "no such alert"),
        (GATE, {"value": True, "frame": 1, "alert": "a"}, 400, "only one"),
        (GATE, {"value": True, "image_url": "data:image/png;base64,AAAA"}, 400, "image_url"),
        (
            GATE | {"kind": "choice", "choices": ["open", "shut"]},
            {"value": "opne"},
            400,
            "did you mean 'open'",
        ),
        (GATE | {"kind": "ask"}, {"value": True}, 400, "only a yes_no or choice"),
        (GATE | {"frames": 2}, {"value": True}, 400, "not one with frames"),
        (GATE | {"id": "other"}, {"value": True}, 404, "no query 'gate'"),
    ],
)
def test_a_bad_example_is_refused(server, query, body, status, cause):
    with server.put("yard", queries=[query]):
        response = server.http.post(EXAMPLES, json=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_no_client_can_name_a_file_as_an_example(server):
    query = GATE | {"examples": [{"image": __file__, "value": True}]}
    with server.put("yard"):
        for path, body in [("", {"queries": [query]}), ("/queries/gate", query)]:
            error = server.http.put(f"/v1/streams/yard{path}", json=body).json()["error"]
            assert "only the settings" in error["message"]
