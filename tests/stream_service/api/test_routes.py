import json

import pytest

from tests.support.pictures import QUARTERS, encode
from tests.support.service import next_event


def test_health_says_what_runs(server, tiny_model):
    health = server.http.get("/healthz").json()
    expected = {"model": tiny_model, "device": "cpu", "dtype": "float32", "kernels": "c"}
    assert (
        health.items()
        >= (expected | {"shortcuts": ["fast_resize", "patch_reuse", "token_reuse", "free_answers"]}).items()
    )


def test_the_page_may_load_only_its_own_files(server):
    page = server.http.get("/")
    assert "<title>vlmstream" in page.text and "default-src 'self'" in page.headers["content-security-policy"]
    assert "javascript" in server.http.get("/static/main.js").headers["content-type"]


def test_a_streams_life(server):
    assert server.http.get("/v1/streams/door").json()["queries"] == [{"id": "caption", "kind": "caption"}]
    queries = [{"id": "p", "kind": "yes_no", "prompt": "Is there a café?"}]
    made = server.http.put("/v1/streams/yard", content=json.dumps({"queries": queries}).encode("utf-8-sig"))
    assert (made.status_code, made.json()["state"]) == (200, "connecting")
    assert server.http.put("/v1/streams/yard", json={"queries": [{}]}).status_code == 400
    with server.socket("yard") as socket:
        socket.send(encode(QUARTERS))
        result = next_event(socket, "result")
        stream = server.http.get("/v1/streams/yard").json()
        assert (stream["queries"], stream["state"], stream["latest"]) == (queries, "live", {"p": result})
        assert (stream["lag_ms"], stream["counters"]["results"]) == (0, 1)
        assert stream in server.http.get("/v1/streams").json()["streams"]
        assert server.http.delete("/v1/streams/yard").status_code == 204
        assert [json.loads(message)["state"] for message in socket] == ["ended"]
    assert server.http.get("/v1/streams/yard").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "param"),
    [
        ("GET", "/nothing", None, 404, "not_found", None),
        ("GET", "/static/%2e%2e/pyproject.toml", None, 404, "not_found", None),
        ("POST", "/v1/streams", None, 405, "method_not_allowed", None),
        ("DELETE", "/v1/streams/absent", None, 404, "not_found", "id"),
        ("PUT", "/v1/streams/a.b", "{}", 400, "bad_stream", "id"),
        ("PUT", "/v1/streams/a", "{", 400, "bad_stream", None),
        ("PUT", "/v1/streams/a", b"\xff\xfe\xfd", 400, "bad_stream", None),
        pytest.param("PUT", "/v1/streams/a", "[" * 100_000, 400, "bad_stream", None, id="deep"),
        pytest.param("PUT", "/v1/streams/a", " " * 3_000_000, 400, "limit_exceeded", None, id="long"),
        ("PUT", "/v1/streams/a", '{"queries": [{"kind": 1}]}', 400, "bad_query", "queries[0].kind"),
    ],
)
def test_errors_have_one_shape(server, method, path, body, status, code, param):
    response = server.http.request(method, path, content=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, code, param)
    assert set(error) == {"code", "message", "type", "param"} and error["message"]
