"""Gives types to the values of a JSON Schema in a YAML file, which would otherwise all stay text."""

import re

import yaml

from stream_service.queries.schemas import NAMED_SCHEMAS

_JSON_SCALARS = {"bool": r"true|false|True|False|TRUE|FALSE", "int": r"-?(0|[1-9]\d*)"}
_JSON_SCALARS["float"] = _JSON_SCALARS["int"] + r"(\.\d+)?([eE][-+]?\d+)?"
_ALWAYS_TEXT = ("type", "required", "pattern", "format", "title", "description", "$ref")


def type_schema(schema: yaml.Node) -> None:
    """Tags what JSON reads as a number or a truth value. `on`, `012` and a string's enum stay text."""
    seen: set[int] = set()  # aliases share nodes

    def visit(node: yaml.Node, *, as_text: bool = False, of_names: bool = False) -> None:
        if id(node) in seen:
            return
        seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            is_string = any((key.value, value.value) == ("type", "string") for key, value in node.value)
            text_keys = () if of_names else _ALWAYS_TEXT + ("enum", "const") * is_string
            for key, value in node.value:
                has_names = key.value in NAMED_SCHEMAS and not of_names
                visit(value, as_text=key.value in text_keys, of_names=has_names)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                visit(item, as_text=as_text)
        elif isinstance(node, yaml.ScalarNode) and not node.style and node.value:
            matches = (name for name, pattern in _JSON_SCALARS.items() if re.fullmatch(pattern, node.value))
            if name := "str" if as_text else next(matches, None):
                node.tag = f"tag:yaml.org,2002:{name}"

    visit(schema)
