"""The files that a command is given: recordings and photos, and folders of them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from engine.vision.images import FORMATS
from stream_service.errors import InputError
from stream_service.sources.address import parse_source

_VIDEO_SUFFIX = re.compile(
    r"\.(?:h?26[45]|3gp|asf|avi|dav|flv|hevc|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|vob|webm|wmv)"
)


def path_of(typed: str) -> Path:
    """Returns the path that a user typed. Raises InputError for a camera or a URL."""
    try:
        source = parse_source(typed)
    except ValueError as error:
        raise InputError("bad_source", str(error)) from None
    if source.scheme != "file":
        raise InputError("bad_source", f"{source.shown} is not a file: record or download it first")
    return Path(source.location)


def files_in(paths: Sequence[Path], refuse: Callable[[str], None]) -> list[Path]:
    """Returns each file once, with folders' own and their subfolders'. `refuse` is told of each bad path."""
    files: dict[str, Path] = {}
    for path in paths:
        found = list(_walk(path, refuse)) if path.is_dir() else [path]
        if not found:
            refuse(f"the folder {path} holds no videos or images")
        for file in found:
            try:
                check_file(file)
                files.setdefault(os.path.realpath(file), file)
            except InputError as error:
                refuse(str(error))
    return list(files.values())


def check_file(path: Path) -> None:
    """Raises InputError unless it is an ordinary file. A pipe could not be read twice."""
    try:
        path.stat()
    except OSError as error:
        raise InputError("bad_source", f"cannot read {path}: {error.strerror}") from None
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise InputError("bad_source", f"{path} is {kind}, and not a video")


def _walk(folder: Path, refuse: Callable[[str], None]) -> Iterator[Path]:
    """Yields the files that are named as videos or images, in name order and without hidden ones."""
    walk = os.walk(folder, onerror=lambda error: refuse(f"cannot read {error.filename}: {error.strerror}"))
    for parent, folders, names in walk:
        folders[:] = sorted(name for name in folders if not name.startswith((".", "@")))  # a NAS's previews
        yield from (Path(parent, name) for name in sorted(names) if name[0] != "." and _is_footage(name))


def _is_footage(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return bool(_VIDEO_SUFFIX.fullmatch(suffix)) or Image.registered_extensions().get(suffix) in FORMATS
