"""Reads a YAML or JSON file. In YAML every value stays the text that was typed, until its field is known."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from stream_service.errors import InputError
from stream_service.settings.variables import fill_variables
from stream_service.settings.yaml_loader import parse_yaml, problem_of
from stream_service.validation import parse_json

_MAX_VALUES, _MAX_DEPTH = 1_000_000, 64
_ODD = r"[\t\xa0\u2000-\u200b\u202f\u3000\ufeff]"  # what looks like a space, or like nothing
# One in a line's indentation, after a colon or a comma, or after a value.
_ODD_IN_SYNTAX = re.compile(rf"(?:^[ -]*|[:,] *)({_ODD})|({_ODD}) *(?:#|$)")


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
        document = parse_json(data, "bad_settings") if is_json else parse_yaml(data)
        return _expand(document, count(), 0)
    except OSError as error:
        raise InputError("bad_settings", f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError("bad_settings", f"{path}{line}: {problem_of(error)}") from None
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
    return fill_variables(value) if isinstance(value, str) else value
