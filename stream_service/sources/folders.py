"""A folder of images as a recording, for `watch`. The images come in name order, a second apart."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from PIL import Image

from engine.vision.images import FORMATS
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.images import is_still, read_image
from stream_service.sources.parts import WHOLE, Part


def images_in(folder: Path) -> list[Path]:
    """Returns the files that are images or are named as such, without hidden ones. Raises InputError."""
    formats = Image.registered_extensions()
    visible = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    images = [file for file in visible if formats.get(file.suffix.lower()) in FORMATS or is_still(file)]
    if not images:
        raise InputError("bad_source", f"the folder {folder} holds no images ({', '.join(FORMATS)})")
    return sorted(images, key=lambda file: file.name)


def frames_of(files: Sequence[Path], limits: Limits, part: Part = WHOLE) -> Generator[Frame, None, None]:
    """Yields a frame for each file."""
    for index, file in enumerate(files):
        if part.holds(index):
            image = image_or_fault(partial(read_image, file, limits))
            yield Frame(index=index, image=image, pts=float(index), can_wait=True)


def image_or_fault(read: Callable[[], LocalImage]) -> LocalImage:
    """Returns the image, or if it cannot be read, one that fails when it is used, as any bad frame does."""
    try:
        return read()
    except (InputError, OSError) as error:
        return LocalImage(partial(_fail, str(error)))


def _fail(reason: str) -> NoReturn:
    raise InputError("bad_frame", reason)
