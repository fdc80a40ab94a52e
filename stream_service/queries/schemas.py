"""Checks that a user's JSON Schema is within the limits, and that decoding can enforce it."""

import json
from collections.abc import Iterator
from typing import Any

from engine.constraints.schema import check_schema
from stream_service.errors import InputError
from stream_service.limits import Limits

# The keywords whose values map names to schemas.
NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def check_user_schema(schema: dict[str, Any], limits: Limits, param: str) -> None:
    try:
        limits.enforce("max_schema_depth", _depth(schema), "levels in the schema", param=param)
        size = len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")).encode())
        limits.enforce("max_schema_bytes", size, "bytes in the schema", param=param)
        check_schema(schema)
    except ValueError as error:
        raise InputError("bad_query", f"{param}: {error}", param=param) from None


def _depth(schema: dict[str, Any]) -> int:
    """Returns how deeply schemas are nested in this one, which counts as the first level."""
    depth = 0
    level: list[Any] = [schema]
    while level:
        depth += 1
        level = [inner for node in level for inner in _children(node) if isinstance(inner, dict | list)]
    return depth


def _children(node: dict[str, Any] | list[Any]) -> Iterator[Any]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if key in NAMED_SCHEMAS and isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list) else [value]
