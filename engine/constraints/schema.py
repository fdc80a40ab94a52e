"""Converts a JSON Schema to llguidance's grammar. This module imports no torch."""

import json
from collections.abc import Mapping
from typing import Any

_WHAT_WORKS = (
    "use type, properties, required, additionalProperties, items, enum, const, anyOf, $ref within the "
    "schema, pattern, and bounds on numbers and lengths"
)


def grammar_of(schema: Mapping[str, Any]) -> str:
    from llguidance import LLMatcher  # the engine runs without it until it is given a schema

    # `x-guidance` could loosen the grammar. White space is fixed, or a model may write it for ever.
    plain = {key: value for key, value in schema.items() if key != "x-guidance"}
    try:
        text = json.dumps(plain, allow_nan=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    return LLMatcher.grammar_from_json_schema(
        text, overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )


def check_schema(schema: Mapping[str, Any]) -> None:
    """Raises ValueError for a schema that decoding cannot enforce."""
    from llguidance import LLMatcher

    if error := LLMatcher.validate_grammar(grammar_of(schema)):
        raise unusable_schema(error)


def unusable_schema(error: str) -> ValueError:
    """Returns llguidance's error in words for the schema's author."""
    # What is cut off is its parser's state, or advice on options that would let invalid answers through.
    cause = " ".join(error.partition("<state>")[0].partition(". Enable ")[0].split())
    return ValueError(f"the schema cannot be used: {cause[:300]}; {_WHAT_WORKS}")
