"""Turns the table of operations into an OpenAPI 3.1 document."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema, NullableSchema

from stream_service.api.openapi.operations import OPERATIONS, Content, Operation
from stream_service.api.openapi.replies import Error
from stream_service.api.roles import OPEN_TO_VIEWERS

Json = dict[str, Any]

_PLACEHOLDER = re.compile(r"\{(\w+)[^}]*\}")
_DESCRIPTION = (
    "Standing questions on live cameras, and their alerts. Events come over WebSockets, which OpenAPI cannot "
    "describe: see the manual. A key is needed only if the service has one."
)
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_ERRORS = {
    400: "The input is wrong, or past a limit",
    401: "The key is missing or wrong",
    403: "The Host or Origin is foreign, or a viewer may not do this",
    404: "There is no such thing",
    409: "The stream already has a sender",
    412: "The stream has changed since that ETag",
    415: "The Content-Type is wrong",
    429: "Too many calls are open",
    503: "The stream is offline, or a model is not ready",
    507: "The data folder is failing",
}


class _Schemas(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        """Says that a `Document` refuses unknown keys, which it does by a validator of its own."""
        is_open = schema["cls"].model_config.get("extra") == "ignore"
        return super().model_schema(schema) | {"additionalProperties": is_open}

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        """Translates the bounds of an optional `Number`, to which pydantic gives its own names."""
        described = super().nullable_schema(schema)
        for option in described.get("anyOf", ()):
            option.update({_BOUNDS[name]: option.pop(name) for name in _BOUNDS if name in option})
        return described

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def document() -> Json:
    """Returns the description of every HTTP route. It blocks."""
    types = dict.fromkeys([Error, *(each for operation in OPERATIONS for each in _types(operation))])
    found, definitions = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter(each)) for each in types],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    schemas = {each: found[each, "validation"] for each in types}
    paths: dict[str, Json] = {}
    for operation in OPERATIONS:
        method, path = operation.action.split()
        paths.setdefault(path, {})[method.lower()] = _describe(operation, schemas, definitions["$defs"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "vlmstream", "version": version("vlmstream"), "description": _DESCRIPTION},
        "servers": [{"url": "."}],  # wherever the document is, also behind a proxy's path
        "security": [{"key": []}, {}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _types(operation: Operation) -> Iterator[Any]:
    for content in (operation.body, *operation.replies.values()):
        yield from filter(None, content.values())
    yield from filter(None, [operation.parameters])


def _describe(operation: Operation, schemas: dict[Any, Json], definitions: Json) -> Json:
    def media(content: Content) -> Json:
        return {name: {"schema": schemas[shape]} if shape else {} for name, shape in content.items()}

    def response(description: str, content: Content) -> Json:
        return {"description": description} | ({"content": media(content)} if content else {})

    in_path = _PLACEHOLDER.findall(operation.action)
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "integer" if name == "frame" else "string"},
        }
        for name in in_path
    ]
    if operation.parameters:
        model = definitions[schemas[operation.parameters]["$ref"].rpartition("/")[2]]
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in model.get("required", ()),
                "schema": _given(schema),
            }
            for name, schema in model["properties"].items()
        ]
    parameters += [{"name": name, "in": "header", "schema": {"type": "string"}} for name in operation.headers]
    errors = {400, 401, 403, 503, *[404] * bool(in_path), *operation.errors}
    responses = {status: response(_ERRORS[status], {"application/json": Error}) for status in errors}
    responses |= {
        status: response(HTTPStatus(status).phrase, each) for status, each in operation.replies.items()
    }
    is_open = _PLACEHOLDER.sub("", operation.action) in {
        _PLACEHOLDER.sub("", each) for each in OPEN_TO_VIEWERS
    }
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "x-open-to-viewers": is_open,
        "parameters": parameters,
        **({"requestBody": {"required": True, "content": media(operation.body)}} if operation.body else {}),
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }


def _given(schema: Json) -> Json:
    """Returns a parameter's schema without its null, since in an address it is left out instead."""
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return rest | (options[0] if len(options) == 1 else {"anyOf": options} if options else {})
