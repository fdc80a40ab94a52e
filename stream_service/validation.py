"""Checks what users write, and describes a mistake in one line."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from stream_service.errors import Code, InputError

_ID = "[A-Za-z0-9_-]{1,64}"
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_UNICODE = "is not valid Unicode: it has a lone surrogate, or a byte that is not UTF-8"
_LONGEST_PATH = 12  # steps that an error names, so that deep nesting costs no more than shallow


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {json.dumps(value)}")
    return value


def check_id(text: str) -> str:
    if not re.fullmatch(_ID, text):
        raise ValueError(f"an id is 1 to 64 letters, digits, '_' or '-', not {text[:80]!r}")
    return text


def _restore_plus(time: object) -> str:
    """Puts back the + of a time zone, which arrives as a space if it was typed into an address."""
    if not isinstance(time, str):
        raise ValueError("must be an RFC 3339 time, as text")
    return re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", time)


def _with_zone(time: datetime) -> datetime:
    return time.replace(tzinfo=time.tzinfo or UTC)


Time = Annotated[datetime, BeforeValidator(_restore_plus), AfterValidator(_with_zone)]
Id = Annotated[str, AfterValidator(check_id), WithJsonSchema({"type": "string", "pattern": f"^{_ID}$"})]
Integer = Annotated[int, BeforeValidator(_refuse_bool)]
Number = Annotated[float, BeforeValidator(_refuse_bool)]


class Document(BaseModel):
    """A mapping that a user wrote. Numbers may come as text, and a null counts as left out."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    unknown_key_advice: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("must be a mapping of keys to values")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known and cls.model_config.get("extra") != "ignore":
                word = re.split(r"[:=]", str(key))[0][:80]  # `password:secret`, typed without its space
                raise ValueError(f"unknown key {word!r}; {suggest(word, known)}{cls.unknown_key_advice}")
        return {key: value for key, value in data.items() if value is not None}


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a hint for a misspelt word: the nearest known one, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word[:80].lower(), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of: {', '.join(names)}"


D = TypeVar("D", bound=Document)


def validate(model: type[D], data: object, code: Code) -> D:
    """Returns the data as a `model`. Raises InputError, which names the first field that is wrong."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise _error_at(first["loc"], code, message) from None


def _error_at(steps: Iterable[object], code: Code, message: str) -> InputError:
    """Returns an error that names the field to which these keys and indices lead."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{str(step)[:80]}" for step in steps)
    path = path.removeprefix(".").removesuffix(".[key]")
    return InputError(code, f"{path}: {message}" if path else message, param=path or None)


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Starts the message of an InputError in the block with where the input came from, such as a file."""
    try:
        yield
    except InputError as error:
        raise InputError(error.code, f"{origin}: {error}") from None


def parse_json(text: str | bytes, code: Code) -> Any:
    """Returns the value of JSON that a user sent or saved. Raises InputError."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(code, f"not valid JSON: {error}") from None
    refuse_surrogates(value, code)
    return value


def refuse_surrogates(document: object, code: Code) -> None:
    """Raises InputError for a lone surrogate in any key or text, since UTF-8 cannot encode one.

    JSON and YAML can escape one, and Python makes one of each undecodable byte in an argument or a variable.
    All such input passes through here, so later code needs no check. `isascii` only reads a flag of the
    string, so an image in base64 is not scanned.
    """
    unvisited: list[tuple[tuple[object, ...], Any]] = [((), [document])]  # containers, each with its path
    while unvisited:
        path, container = unvisited.pop()
        if isinstance(container, dict) and any(map(_has_surrogate, container)):
            raise _error_at(path[1:], code, f"a key {_NOT_UNICODE}")
        for step, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, (dict, list)):
                unvisited.append(((*path, step)[:_LONGEST_PATH], value))
            elif _has_surrogate(value):
                raise _error_at((*path, step)[1:_LONGEST_PATH], code, f"the text {_NOT_UNICODE}")


def _has_surrogate(value: object) -> bool:
    return isinstance(value, str) and not value.isascii() and bool(_SURROGATE.search(value))
