"""Finds fonts for text in any script. Pillow's own font has only Latin letters, and it has no fallback."""

import logging
import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

log = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
    *("${WINDIR}/Fonts", "${LOCALAPPDATA}/Microsoft/Windows/Fonts"),
)
_STYLES = ("bold", "italic", "oblique", "light", "math", "mono", "serif", "lastresort")  # tried last
_IN_NO_FONT = "\U0010fffd"
_PROBE_SIZE = 16


@lru_cache(maxsize=1024)
def split_by_font(text: str, size: int) -> list[tuple[str, Font]]:
    """Splits a line into runs, each with a font that has its characters."""
    files = list(dict.fromkeys(map(_file_for, text)))
    # One font for the whole line keeps right-to-left words in their order.
    if whole := [file for file in files if all(_has(file, character) for character in set(text))]:
        return [(text, _load(whole[0], size))]
    runs: list[tuple[str, Path | None]] = []
    for character in text:
        if runs and _has(runs[-1][1], character):
            runs[-1] = (runs[-1][0] + character, runs[-1][1])
        else:
            runs.append((character, _file_for(character)))
    return [(run, _load(file, size)) for run, file in runs]


@cache
def _file_for(character: str) -> Path | None:
    """Returns the first font that has a character. None stands for Pillow's own."""
    if _has(None, character):
        return None
    if not (file := next((file for file in _installed() if _has(file, character)), None)):
        log.warning("no installed font has %r, so it is drawn as a box; install the Noto fonts", character)
    return file


@cache
def _installed() -> list[Path]:
    folders = (Path(os.path.expandvars(folder)).expanduser() for folder in _FOLDERS)
    files = [file for folder in folders for file in folder.rglob("*.[oOtT][tT][fFcC]")]
    return sorted(files, key=lambda file: (sum(style in file.name.lower() for style in _STYLES), file.name))


@lru_cache(maxsize=1 << 16)
def _has(file: Path | None, character: str) -> bool:
    """Returns whether a font has a character, by comparing its glyph with that of a missing character."""
    try:
        drawn, lacking = (_load(file, _PROBE_SIZE).getmask(each) for each in (character, _IN_NO_FONT))
    except OSError:  # a damaged file, or a font of bitmaps in other sizes
        return False
    return character.isspace() or (drawn.size, bytes(drawn)) != (lacking.size, bytes(lacking))


@lru_cache(maxsize=64)
def _load(file: Path | None, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
