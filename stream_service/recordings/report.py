"""A report of spans or episodes as one HTML file, which loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from stream_service.sources.views import JpegView

PICTURE = JpegView(longest_side=480, quality=80)
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } p { margin: 0.2rem 0 } small { opacity: 0.75 }
ol { display: grid; grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr)); gap: 1.5rem 1rem;
     margin: 1.5rem 0; padding: 0; list-style: none }
img { width: 100%; aspect-ratio: 16 / 9; object-fit: contain; background: #8882; border-radius: 6px }
a { color: inherit; font-weight: 600; font-variant-numeric: tabular-nums }
"""


class Entry(NamedTuple):
    file: Path
    start: float
    end: float
    text: str
    jpeg: bytes | None


def clock(seconds: float) -> str:
    """Returns a time as `h:mm:ss`."""
    whole = int(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def write_report(file: Path, title: str, notes: Iterable[str], entries: Sequence[Entry]) -> None:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        *(f"<p>{escape(note)}</p>" for note in notes),
        "<ol>",
        *map(_item, entries),
        "</ol></html>\n",
    ]
    file.write_text("\n".join(parts), encoding="utf-8", errors="replace")


def _item(entry: Entry) -> str:
    """Returns an entry, whose times link to that place in the video."""
    times = f"{clock(entry.start)} to {clock(entry.end)}" if entry.end else "Photo"
    link = entry.file.absolute().as_uri() + f"#t={entry.start:.1f}" * bool(entry.end)
    picture = (
        entry.jpeg and f'<img src="data:image/jpeg;base64,{b64encode(entry.jpeg).decode()}" alt="{times}">'
    )
    return f'<li>{picture or ""}<p><a href="{escape(link)}">{times}</a></p><p>{escape(entry.text)}</p></li>'
