"""Makes frames of a camera that sends whole images: MJPEG, or one image for each request."""

import time
from collections.abc import Iterable, Iterator

from stream_service.errors import InputError, LimitExceeded
from stream_service.limits import Limits
from stream_service.sources.frame import Frame
from stream_service.sources.images import encoded_image

_CHECKS_PER_STALL = 3


class WholeImages:
    """Numbers the images of one connection, or of one run of polls, and skips the bad ones.

    An image is decoded only if it is used, so its header is all that is known of it. To notice a camera that
    sends nothing readable, an image is decoded at a small size every few seconds, and after each bad one.
    """

    def __init__(self, limits: Limits) -> None:
        self.count = 0  # of images, bad ones too
        self._limits = limits
        self._fault: InputError | None = None  # of the last image
        self._has_given_frame = False
        self._checked_at = time.monotonic()  # when an image last proved readable

    def frames(self, images: Iterable[bytes]) -> Iterator[Frame]:
        """Raises InputError when no image has been readable for `stall_s`, or one is over a limit."""
        for data in images:
            self.count += 1
            if frame := self._frame(data):
                yield frame

    def check_end(self) -> None:
        """Raises InputError if images have come, and not one was readable."""
        if self._fault and not self._has_given_frame:
            raise _unreadable(self._fault)

    def _frame(self, data: bytes) -> Frame | None:
        unchecked_s = time.monotonic() - self._checked_at
        is_trusted = self._has_given_frame and not self._fault
        try:
            image = encoded_image(data, self._limits)
            if not is_trusted or unchecked_s > self._limits.stall_s / _CHECKS_PER_STALL:
                image.pixels(enough=1)
                self._checked_at = time.monotonic()
        except LimitExceeded:
            raise
        except InputError as error:
            if unchecked_s > self._limits.stall_s:
                raise _unreadable(error) from None
            self._fault = error
            return None
        self._fault, self._has_given_frame = None, True
        return Frame(index=self.count - 1, image=image)


def _unreadable(fault: InputError) -> InputError:
    return InputError("bad_source", f"its images cannot be read: {fault}")
