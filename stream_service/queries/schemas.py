"""Checks that a user's JSON Schema is within the limits, and that decoding can enforce it."""

import asyncio
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple

from engine.constraints.schema import grammar_of, schema_text, unusable_schema
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.schema_trial import SchemaTrials

# The keywords whose values map names to schemas.
NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_run_trial = lru_cache(maxsize=256)(SchemaTrials().run)
# These threads mostly wait for a trial, so they are kept apart from asyncio's small pool, which frames need.
_threads = ThreadPoolExecutor(64, "schemas")


async def off_loop(check: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Runs a function that may check schemas on another thread. Code on the event loop must use this."""
    return await asyncio.get_running_loop().run_in_executor(_threads, check, *arguments)


def check_user_schema(schema: dict[str, Any], limits: Limits, param: str) -> None:
    """Raises InputError for a schema that cannot be used. It blocks while a new schema is compiled."""
    try:
        limits.enforce("max_schema_depth", _depth(schema), "levels in the schema", param=param)
        size = len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")).encode())
        limits.enforce("max_schema_bytes", size, "bytes in the schema", param=param)
        failure = _run_trial(grammar_of(schema_text(schema)), limits.max_schema_ms / 1e3)
        if failure:
            raise unusable_schema(failure)
    except ValueError as error:
        raise InputError("bad_query", f"{param}: {error}", param=param) from None
    if failure is None:
        message = (
            f"{param}: compiling the schema takes over the limit of {limits.max_schema_ms:,} ms "
            "(max_schema_ms); use fewer alternatives, patterns or properties"
        )
        raise InputError("limit_exceeded", message, param=param)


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
