"""Reads a YAML or JSON file. In YAML every value stays the text that was typed, until its field is known."""

import os
import re
from collections.abc import Hashable, Iterator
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


def read_document(path: Path) -> Any:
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
