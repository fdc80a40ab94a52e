"""Reads a YAML or JSON file. In YAML every value stays the text that was typed, until its field is known."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from stream_service.errors import InputError
from stream_service.settings.variables import fill_variables
from stream_service.settings.yaml_loader import parse_yaml, problem_of
from stream_service.validation import parse_json, refuse_surrogates

_MAX_VALUES, _MAX_DEPTH = 1_000_000, 64


def read_document(path: Path) -> Any:
    """Returns a file's contents, with its variables filled in. Raises InputError."""
    try:
        data = path.read_bytes()
        is_json = path.suffix.lower() == ".json"
        document = parse_json(data, "bad_settings") if is_json else parse_yaml(data)
        document = _expand(document, count(), 0)
        refuse_surrogates(document, "bad_settings")
        return document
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
    except (ValueError, LookupError, AttributeError, TypeError):  # PyYAML's messages show the value
        raise InputError(
            "bad_settings", f"{path}: a value does not fit its !! tag, or its number is too long"
        ) from None


def _expand(value: Any, visited: Iterator[int], depth: int) -> Any:
    """Replaces each `${NAME}` with its variable. It runs after parsing, so no value is read as YAML."""
    if next(visited) > _MAX_VALUES or depth > _MAX_DEPTH:
        message = f"with its aliases it has over {_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
        raise InputError("bad_settings", message)
    if isinstance(value, dict):
        return {key: _expand(item, visited, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, visited, depth + 1) for item in value]
    return fill_variables(value) if isinstance(value, str) else value
