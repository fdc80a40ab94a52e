"""Another library's error, as part of one line."""

_MOST_CHARACTERS = 300


def cause(error: BaseException) -> str:
    """The error's type and message. A long one keeps both ends, since a compiler's point comes last."""
    message, half = " ".join(str(error).split()), _MOST_CHARACTERS // 2
    if len(message) > _MOST_CHARACTERS:
        message = f"{message[:half]} ... {message[-half:]}"
    return f"{type(error).__name__}: {message}"
