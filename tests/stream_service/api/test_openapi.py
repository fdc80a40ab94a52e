"""`/openapi.json`. `tests/support/openapi.py` also holds every other test's replies to it."""

import httpx
import pytest
from jsonschema import Draft202012Validator, ValidationError

from stream_service.api.openapi.document import document
from tests.stream_service.api.test_viewers import PLACEHOLDER, every_action
from tests.support.openapi import check_reply


def test_it_has_every_http_route_and_no_other():
    paths = document()["paths"]
    described = {
        PLACEHOLDER.sub("{}", f"{method.upper()} {path}") for path in paths for method in paths[path]
    }
    routes = {each for each in every_action() if not each.startswith(("WS", "SEND", "HEAD", "OPTIONS"))}
    assert described == {each for each in routes if "/static" not in each}


def test_it_is_served_with_valid_schemas_and_names_no_other_site(fake_server):
    reply = fake_server.http.get("/openapi.json")
    assert "://" not in reply.text
    for schema in reply.json()["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("body", "is_valid"),
    [
        ({"kind": "yes_no", "prompt": "Is it?", "id": "a-1", "max_fps": 2, "alert": {"for_s": 1}}, True),
        ({"kind": "caption", "id": "a b"}, False),
        ({"kind": "caption", "max_fps": 0}, False),
        ({"kind": "caption", "promt": "Is it?"}, False),
        ({"kind": "guess"}, False),
    ],
)
def test_it_agrees_with_the_service_on_a_query(fake_server, body, is_valid):
    schema = {"$ref": "#/components/schemas/StreamEdit", "components": document()["components"]}
    assert Draft202012Validator(schema).is_valid({"queries": [body]}) == is_valid
    assert fake_server.http.put("/v1/streams/described", json={"queries": [body]}).is_success == is_valid
    fake_server.http.delete("/v1/streams/described")


@pytest.mark.parametrize("body", [{}, {"mode": "out"}, {"mode": "home", "other": 1}])
def test_a_reply_that_differs_from_it_fails_its_test(body):
    with pytest.raises(ValidationError):
        check_reply(httpx.Response(200, json=body, request=httpx.Request("GET", "http://127.0.0.1/v1/mode")))
