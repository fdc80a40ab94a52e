"""Converts a JSON Schema to llguidance's grammar. This module imports no torch."""

import json
from collections.abc import Mapping
from typing import Any

_WHAT_WORKS = (
    "use type, properties, required, additionalProperties, items, enum, const, anyOf, $ref within the "
    "schema, pattern, and bounds on numbers and lengths"
)


def schema_text(schema: Mapping[str, Any]) -> str:
    """Returns a schema as JSON, without `x-guidance`, which could loosen its grammar. Raises ValueError."""
    plain = {key: value for key, value in schema.items() if key != "x-guidance"}
    try:
        return json.dumps(plain, allow_nan=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None


def grammar_of(text: str) -> str:
    """Returns the source of the grammar for a schema's text, which is not yet compiled. Raises ValueError."""
    from llguidance import LLMatcher  # the engine runs without it until it is given a schema

    # White space is fixed, or a model may write it for ever.
    return LLMatcher.grammar_from_json_schema(
        text, overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )


def unusable_schema(error: str) -> ValueError:
    """Returns llguidance's error in words for the schema's author."""
    # What is cut off is its parser's state, or advice on options that would let invalid answers through.
    cause = " ".join(error.partition("<state>")[0].partition(". Enable ")[0].split())
    if cause.startswith("panic"):
        cause = "it is too complex to compile"
    return ValueError(f"the schema cannot be used: {cause[:300]}; {_WHAT_WORKS}")
