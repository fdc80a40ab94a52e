"""What users are told when preparing an image fails in a way that nothing foresaw."""

import logging

from stream_service.errors import InputError

log = logging.getLogger(__name__)


class PreparationError(InputError):
    """A fault such as OpenCV's running out of memory. The image may be sound, so a later try may work."""

    @classmethod
    def logged(cls, error: Exception) -> "PreparationError":
        log.error("an image could not be prepared", exc_info=error)
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        return cls("bad_frame", f"the image could not be prepared: {cause}")
