"""The errors that users are shown, and their codes."""

from typing import Literal, Self, cast

Code = Literal[
    "bad_frame",
    "bad_message",
    "bad_offer",
    "bad_query",
    "bad_request",
    "bad_settings",
    "bad_source",
    "bad_stream",
    "busy",
    "engine_failed",
    "forbidden",
    "limit_exceeded",
    "model_failed",
    "not_found",
    "not_ready",
    "offline",
    "sender_busy",
    "stale",
    "storage_failed",
    "unauthorized",
]


class InputError(Exception):
    """A failure whose message names its cause and is shown to the user. `param` is the field at fault.

    As with OSError, a code that has a subclass gives an instance of that, so callers can catch it by type.
    """

    def __new__(cls, code: Code, message: str, *, param: str | None = None) -> Self:
        return cast(Self, Exception.__new__(_TYPES.get(code, cls) if cls is InputError else cls))

    def __init__(self, code: Code, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.code: Code = code
        self.param = param

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, (self.code, str(self)), {"param": self.param}


class BadQuery(InputError):
    """The query is refused, and would be again."""


class BadFrame(InputError):
    """An image cannot be read."""


class LimitExceeded(InputError):
    """The input is past one of the limits."""


class Busy(InputError):
    """There is no room for more work just now."""


class NotReady(InputError):
    """The model is loading, or starting again after a fault."""


_TYPES: dict[Code, type[InputError]] = {
    "bad_query": BadQuery,
    "bad_frame": BadFrame,
    "limit_exceeded": LimitExceeded,
    "busy": Busy,
    "not_ready": NotReady,
    "engine_failed": NotReady,
}
