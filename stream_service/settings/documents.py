"""Reads a YAML or JSON file. In YAML every value stays the text that was typed, until its field is known."""

import json
import os
import re
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from stream_service.errors import InputError
from stream_service.settings.yaml_schemas import type_schema
from stream_service.validation import parse_json

_NULL, _MERGE, _TEXT = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "str"))
_MAX_VALUES, _MAX_DEPTH = 1_000_000, 64
_ECHO = re.compile(r"(?:(?<=alias)|(?<=tag)|(?<=handle)) ['\"].*")  # these errors repeat the value
_VARIABLE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_ODD = r"[\t\xa0\u2000-\u200b\u202f\u3000\ufeff]"  # what looks like a space, or like nothing
# One in a line's indentation, after a colon or a comma, or after a value.
_ODD_IN_SYNTAX = re.compile(rf"(?:^[ -]*|[:,] *)({_ODD})|({_ODD}) *(?:#|$)")


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that guesses no types: `012345`, `on` and `no` stay text. A repeated key is an error."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = _TEXT  # a stream may be named `null`
        if "kind" in seen:
            for key, value in node.value:
                if key.value == "schema":
                    type_schema(value)
        return super().construct_mapping(node, deep)


@contextmanager
def naming_odd_spaces(path: Path) -> Iterator[None]:
    """Replaces an InputError about a file with one that names a tab or an odd space in its syntax, if any.

    Such a character cannot be seen, and otherwise shows only as a parser's error or an unknown key.
    """
    try:
        yield
    except InputError as error:
        raise InputError(error.code, _odd_space(path) or str(error), param=error.param) from None


def _odd_space(path: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        if path.suffix.lower() == ".json":
            text = text.replace("\t", " ")
        for number, line in enumerate(text.splitlines(), 1):
            if not line.lstrip(" ").startswith("#") and (found := _ODD_IN_SYNTAX.search(line)):
                odd = found[1] or found[2]
                name = f"{unicodedata.name(odd, 'tab').lower()} (U+{ord(odd):04X})"
                column = line.index(odd, found.start()) + 1
                return f"{path}, line {number}: column {column} holds the character {name}; type plain spaces"
    return None


def read_document(path: Path) -> Any:
    """Returns a file's contents, with its variables filled in. Raises InputError."""
    try:
        data = path.read_bytes()
        is_json = path.suffix.lower() == ".json"
        document = parse_json(data, "bad_settings") if is_json else yaml.load(data, _TextLoader)
        return _expand(document, count(), 0)
    except OSError as error:
        raise InputError("bad_settings", f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _ECHO.sub("; put a value that starts with * or ! in quotes", error.problem or "")
        raise InputError("bad_settings", f"{path}{line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        message = f"{path} is not UTF-8 or UTF-16 text: {error.reason} at position {error.position}"
        raise InputError("bad_settings", message) from None
    except (InputError, RecursionError) as error:
        raise InputError("bad_settings", f"{path}: {error}") from None
    except (ValueError, LookupError, AttributeError, TypeError):  # PyYAML's ways, which repeat the value
        raise InputError(
            "bad_settings", f"{path}: a value does not fit its !! tag, or its number is too long"
        ) from None


def _expand(value: Any, visited: Iterator[int], depth: int) -> Any:
    """Replaces each `${NAME}` with its variable. This follows parsing, so a value is never read as YAML."""
    if next(visited) > _MAX_VALUES or depth > _MAX_DEPTH:
        message = f"with its aliases it has over {_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
        raise InputError("bad_settings", message)
    if isinstance(value, dict):
        return {key: _expand(item, visited, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, visited, depth + 1) for item in value]
    return _VARIABLE.sub(_lookup, value) if isinstance(value, str) else value


def _lookup(match: re.Match[str]) -> str:
    escaped, name = match.groups()
    if escaped:
        return match[0][1:]
    if name not in os.environ:
        raise InputError("bad_settings", f"the variable {name} is not set")
    return os.environ[name]
