"""Examples: images with the right answer to a query, from which that query is taught."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.images import encoded_image
from stream_service.sources.views import JpegView
from stream_service.validation import Document, suggest

Value = bool | str
PICTURE = JpegView(longest_side=3840, quality=92)  # how an example's whole frame is kept


@dataclass(frozen=True)
class Example:
    """A whole upright frame, with its answer."""

    id: str
    value: Value
    jpeg: bytes = field(repr=False)
    prompt: str  # the query's prompt when the example was given
    time: str | None = None  # when it was given. One from a file has none, and is not stored

    def is_for(self, prompt: str | None) -> bool:
        """Returns whether the example applies to this prompt. An example from a file applies to any."""
        return self.time is None or self.prompt == prompt


Examples = dict[str, tuple[Example, ...]]  # of one stream, by query


class FileExample(Document):
    """An entry of a query's `examples`."""

    image: Path
    value: Any


def checked_value(value: Any, choices: list[str] | None) -> Value:
    """Returns an example's value for a choice, or without `choices` for a yes/no. Raises ValueError."""
    if choices:
        if not (isinstance(value, str) and value.strip() in choices):
            raise ValueError(f"{str(value)[:80]!r} is not one of the choices; {suggest(str(value), choices)}")
        return value.strip()
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"must be true or false, not {str(value)[:80]!r}") from None


def read_examples(entries: list[FileExample], prompt: str, limits: Limits) -> tuple[Example, ...]:
    """Reads the images that a file names. It blocks, and raises InputError."""
    examples = []
    for number, entry in enumerate(entries, 1):
        try:
            limits.enforce("max_image_bytes", entry.image.stat().st_size, "bytes in the image")
            jpeg = PICTURE.make(encoded_image(entry.image.read_bytes(), limits).pixels())
        except (OSError, InputError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError("bad_query", f"the example {entry.image} cannot be read: {cause}") from None
        examples.append(Example(f"file-{number}", entry.value, jpeg, prompt))
    return tuple(examples)
