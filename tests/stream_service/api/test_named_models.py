import json

import pytest

from tests.support.pictures import encode, flat
from tests.support.service import next_event, read_until, serving, set_queries
from tests.support.waiting import wait_for

CHAT = {"messages": [{"role": "user", "content": "Hello"}]}


def asking(query_id, **fields):
    return {"id": query_id, "kind": "yes_no", "prompt": "Is it?", **fields}


def models_of(server):
    return server.http.get("/healthz").json()["models"]


def with_models(folder, **models):
    (file := folder / "settings.json").write_text(json.dumps({"models": models}))
    return serving(folder / "log", "--config", file, fake=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with with_models(
        tmp_path_factory.mktemp("models"), big="org/big", dead="broken", slow="endless"
    ) as server:
        wait_for(
            lambda: [models_of(server)[name]["state"] for name in ("big", "dead")] == ["ready", "failed"]
        )
        yield server


def test_the_service_is_healthy_beside_a_dead_and_a_loading_model(server):
    models = models_of(server)
    assert server.http.get("/healthz").status_code == 200
    assert list(models) == ["default", "detector", "big", "dead", "slow"]
    assert models["big"].items() >= {"runner": "engine", "device": "cpu", "model": "org/big"}.items()
    assert (models["dead"]["error"], models["slow"]["state"]) == ("broken cannot be loaded", "loading")


def test_each_query_is_answered_by_its_model_and_waits_for_no_other(server):
    with server.socket("s") as socket:
        set_queries(socket, asking("usual"), *(asking(name, model=name) for name in ("big", "dead", "slow")))
        socket.send(encode(flat(200)))
        heard = {}
        while len(heard) < 3:
            if "query" in (event := json.loads(socket.recv(30))):
                heard[event["query"]] = event.get("model") or event["code"]
    assert heard == {"usual": "default", "big": "big", "dead": "model_failed"}


def test_a_chat_call_names_its_model(server):
    def reply(model):
        body = server.http.post("/v1/chat/completions", json=CHAT | {"model": model}).json()
        return body["error"]["code"] if "error" in body else body["model"]

    listed = [model["id"] for model in server.http.get("/v1/models").json()["data"]]
    assert listed[1:] == ["big", "dead", "slow"]
    assert [reply(name) for name in ("big", "dead", "slow")] == ["org/big", "model_failed", "not_ready"]
    assert {reply(name) for name in ("gpt-4o", "detector", None, ["big"])} == {listed[0]}


@pytest.mark.parametrize(
    "fields",
    [{"model": "bgi"}, {"alert": {"verify": {"model": "bgi"}}}, {"alert": {"describe_model": "bgi"}}],
)
def test_an_unknown_model_is_refused(server, fields):
    error = server.http.put("/v1/streams/s", json={"queries": [asking("q", **fields)]}).json()["error"]
    assert error["code"] == "bad_query"
    assert "no model 'bgi'" in error["message"]


def test_only_the_stored_query_whose_model_has_left_fails(tmp_path):
    with with_models(tmp_path, big="org/big") as server:
        queries = [asking("gone", model="big"), asking("stays")]
        server.http.put("/v1/streams/s", json={"queries": queries}).raise_for_status()
    with with_models(tmp_path) as server, server.socket("s") as socket:
        socket.send(encode(flat(200)))
        events = read_until(socket, "result")
        error = next((e for e in events if e["type"] == "error"), None) or next_event(socket, "error")
        assert events[-1]["query"] == "stays"
        assert (error["query"], error["code"]) == ("gone", "model_failed")
        assert server.stream("s")["queries"][0]["model"] == "big"
