"""Parses YAML so that every value is the text that was typed, or else is refused."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from stream_service.settings.yaml_schemas import type_schema

_NULL, _MERGE, _TEXT = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "str"))
_QUOTE_IT = "put the value in single quotes"
_SECRET_KEY = re.compile(r"(?i)(password|secret|key|token|authorization|username)$")
_HASH = re.compile(r"[ \t]+#(\S.*)")  # a comment that may be meant as text, having no space after its #
_BARE_FLOW_ENTRY = re.compile(r",[^:}\n]*[^:}\s][^:}\n]*\}|,[^:},\n]*,")  # what is left of {password: a,b}
# The parts of PyYAML's errors that repeat a value, or one of its characters other than a tab.
_ECHO = re.compile(r"(?:(?<=alias)|(?<=tag)|(?<=handle)|(?<=character)|, but found) ['\"](?!<\w|\\t').*['\"]")


class _Refusal(yaml.MarkedYAMLError):
    """An error of this module, whose text holds nothing of a value."""


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that guesses no types: `012345`, `on` and `no` stay text. A repeated key is an error."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._unused_anchors: dict[str | None, yaml.Event] = {}  # of scalars

    def compose_document(self) -> yaml.Node | None:
        document = super().compose_document()
        for event in self._unused_anchors.values():
            raise _misread("a leading & as an anchor", event)
        return document

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            self._unused_anchors.pop(event.anchor, None)
        elif isinstance(event, yaml.ScalarEvent) and parent:
            key = index.value if isinstance(index, yaml.ScalarNode) else ""
            if syntax := _syntax_in(event, key, in_flow=bool(getattr(parent, "flow_style", False))):
                raise _misread(syntax, event)
            if event.anchor:
                self._unused_anchors[event.anchor] = event
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> str:
        """Joins the surrogate pairs that JSON writes for an emoji, which PyYAML leaves as two characters."""
        text = super().construct_scalar(node)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise _Refusal(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = _TEXT  # a stream may be named `null`
        if "kind" in seen:
            for key, value in node.value:
                if key.value == "schema":
                    type_schema(value)
        return super().construct_mapping(node, deep)


def _syntax_in(scalar: Any, key: str, *, in_flow: bool) -> str | None:
    """Returns what YAML takes for syntax in a value that was likely meant as text, if anything."""
    text, end, is_secret = scalar.value, scalar.end_mark, _SECRET_KEY.search(key)
    if is_secret and scalar.tag not in (None, _TEXT):
        return "a leading ! as a tag"
    if scalar.style == '"':
        return "\\ as an escape" if is_secret and not text.isprintable() else None
    if scalar.style:
        return f"a leading {scalar.style} as a block" if scalar.style != "'" and not text else None
    if scalar.anchor and not text:
        return "a leading & as an anchor"
    if (comment := _HASH.match(end.buffer, end.pointer)) and not re.fullmatch(r"\$\{\w+\}", text):
        cuts_a_login = "://" in text and "@" in comment[1]
        cuts_words = key in ("prompt", "name") and (
            comment[1][0].isdigit() or comment[1].rstrip().endswith("?")
        )
        if not text or is_secret or cuts_a_login or cuts_words:
            return "# as the start of a comment (write a real one with a space after the #)"
    if is_secret and in_flow and _BARE_FLOW_ENTRY.match(end.buffer, end.pointer):
        return "a comma as the end of a value"
    return None


def _misread(syntax: str, event: Any) -> _Refusal:
    return _Refusal(None, None, f"YAML reads {syntax}: {_QUOTE_IT}", event.start_mark)


def parse_yaml(data: bytes) -> Any:
    return yaml.load(data, _TextLoader)


def problem_of(error: yaml.MarkedYAMLError) -> str:
    """Returns an error's cause without the line that PyYAML quotes, which may hold a secret."""
    if isinstance(error, _Refusal):
        return error.problem or ""
    return f"{_ECHO.sub('', error.problem or '')}; if punctuation is meant as text, {_QUOTE_IT}"
