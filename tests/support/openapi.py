"""Holds each reply that a test gets to the OpenAPI description."""

from functools import cache

from jsonschema import Draft202012Validator

from stream_service.api.openapi.document import document
from stream_service.api.roles import pattern_of


@cache
def _operations():
    """Returns each operation's pattern and responses. Unlike a user's client, they allow no other field."""
    description = document()
    for schema in description["components"]["schemas"].values():
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return description["components"], [
        (pattern_of(f"{method.upper()} {path}"), operation["responses"])
        for path, methods in description["paths"].items()
        for method, operation in methods.items()
    ]


def check_reply(reply):
    components, operations = _operations()
    action = f"{reply.request.method} {reply.request.url.path}"
    responses = next((responses for pattern, responses in operations if pattern.fullmatch(action)), None)
    if responses is None:
        return
    assert str(reply.status_code) in responses, f"{action} is not described as giving {reply.status_code}"
    content = responses[str(reply.status_code)].get("content", {})
    media = reply.headers.get("Content-Type", "").partition(";")[0]
    assert media in content or not (media or content), f"{action} is not described as giving {media!r}"
    if media == "application/json":
        reply.read()
        Draft202012Validator(content[media]["schema"] | {"components": components}).validate(reply.json())
