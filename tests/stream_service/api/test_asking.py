"""One question to a camera. These tests run on Ray too."""

import pytest

from tests.stream_service.api.test_examples import GATE, ask, teach, watching, yard

ASK = "/v1/streams/yard/ask"


@pytest.mark.parametrize("fields", [{}, {"crop": {"x_max": 0.25}}, {"prompt": "any cars"}])
def test_one_question_is_answered_as_a_standing_one_is(server, fields):
    with watching(server, GATE | fields, rotate=90) as socket:
        standing = ask(socket, yard(1))
        once = server.http.post(ASK, json=GATE | fields).json()
        assert once["probability"] == pytest.approx(standing["probability"], abs=1e-3)
        assert once.keys() == standing.keys()
        assert all(
            once.get(key) == standing.get(key) for key in ("value", "frame", "asked", "query", "model")
        )
        assert server.stream("yard")["counters"]["results"] == 1


def test_one_question_is_taught_only_if_it_asks_the_same(server):
    with watching(server) as socket:
        alone = ask(socket, yard(1))["value"]
        teach(server, not alone, yard(1))
        teach(server, alone, yard(0))
        taught = server.http.post(ASK, json={"kind": "yes_no", "prompt": GATE["prompt"]}).json()
        assert (taught["taught"], taught["value"]) == (True, not alone)
        assert "taught" not in server.http.post(ASK, json=GATE | {"prompt": "Is there a dog?"}).json()


def test_one_question_is_refused_with_its_cause(server):
    def refusal(body):
        reply = server.http.post(ASK, json=body)
        return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["param"]

    assert refusal(GATE) == (404, "not_found", "id")
    with watching(server) as socket:
        assert refusal(GATE) == (503, "offline", None)
        ask(socket, yard(0))
        assert refusal(GATE | {"alert": {}}) == (400, "bad_query", "alert")
        assert refusal(GATE | {"frames": 2}) == (400, "bad_query", "frames")
        assert refusal(GATE | {"prompt": "What colour is the gate?"})[:2] == (400, "bad_query")
        assert refusal([GATE])[:2] == (400, "bad_query")
