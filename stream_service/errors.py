"""The error that users are shown, and its codes."""

from typing import Literal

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
    """A failure whose message names its cause and is shown to the user. `param` is the field at fault."""

    def __init__(self, code: Code, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.code: Code = code
        self.param = param

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, (self.code, str(self)), {"param": self.param}
