"""What a model cannot answer is refused, and can still be taught. The tiny model is a SmolVLM."""

import json

import pytest

from tests.stream_service.api.test_examples import GATE, ask, teach, watching, yard
from tests.support.pictures import encode
from tests.support.service import next_event, serving

COLOUR, SPANISH = "What colour is the cat?", "¿Hay una persona en esta imagen?"
REFUSED = [(COLOUR, "'choice'"), (SPANISH, "English"), ("Is er een persoon in deze afbeelding?", "English")]


@pytest.mark.parametrize(("prompt", "advice"), REFUSED)
def test_a_question_that_the_model_cannot_answer_is_refused_everywhere(server, prompt, advice):
    verified = GATE | {"alert": {"verify": {"model": "default", "prompt": prompt}}}
    for reply in (
        server.http.put("/v1/streams/refused", json={"queries": [GATE | {"prompt": prompt}]}),
        server.http.put("/v1/streams/refused", json={"queries": [verified]}),
        server.http.post("/v1/alerts/ask", json={"prompt": prompt}),
    ):
        assert reply.status_code == 400
        error = reply.json()["error"]
        assert error["code"] == "bad_query" and prompt in error["message"] and advice in error["message"]


def test_a_query_with_examples_may_take_any_wording_and_answers_once_they_teach_it(server):
    with watching(server) as socket:
        teach(server, True, yard(2))
        server.http.put("/v1/streams/yard/queries/gate", json=GATE | {"prompt": SPANISH}).raise_for_status()
        socket.send(encode(yard(0)))
        assert next_event(socket, "error")["code"] == "bad_query"
        teach(server, False)
        teach(server, True, yard(1))
        assert [ask(socket, yard(state))["value"] for state in (0, 1)] == [False, True]
        assert server.stream("yard")["errors"] == {}


def test_a_query_that_its_file_teaches_is_not_refused(tmp_path):
    for state in (0, 1):
        (tmp_path / f"{state}.png").write_bytes(encode(yard(state)))
    examples = [{"image": f"{state}.png", "value": bool(state)} for state in (0, 1)]
    queries = [GATE | {"prompt": COLOUR, "examples": examples}]
    (file := tmp_path / "settings.yaml").write_text(json.dumps({"streams": {"yard": {"queries": queries}}}))
    with serving(tmp_path / "log", "--config", file, fake=True) as server, server.socket("yard") as socket:
        assert [ask(socket, yard(state))["value"] for state in (0, 1)] == [False, True]
