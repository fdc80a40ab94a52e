"""Shortens another library's error, so that it fits in one line of ours."""

_MOST_CHARACTERS = 300


def cause(error: BaseException) -> str:
    """Returns the error's type and message. A long one keeps both ends, as a compiler's point is last."""
    message, half = " ".join(str(error).split()), _MOST_CHARACTERS // 2
    if len(message) > _MOST_CHARACTERS:
        message = f"{message[:half]} ... {message[-half:]}"
    return f"{type(error).__name__}: {message}"
