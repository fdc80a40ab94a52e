"""Draws a live stream's answers on its preview, for `overlay.mjpg`."""

import io
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from stream_service.overlays.drawing import Trails, draw_results
from stream_service.queries.spec import Query

_QUALITY = 80
_OLD = timedelta(seconds=5)  # as on the page
_PATIENCE_S = 10.0  # for a query's next answer, as on the page


class Preview(NamedTuple):
    """A frame as a JPEG, and when it arrived."""

    jpeg: bytes
    time: datetime


class Sight(NamedTuple):
    """All that one picture of the overlay shows. Equal sights look the same."""

    preview: Preview
    queries: Sequence[Query]
    latest: Mapping[str, Any]
    tracks: Mapping[str, Any]
    is_old: bool

    @classmethod
    def of(cls, preview: Preview, queries: Sequence[Query], described: Mapping[str, Any]) -> "Sight":
        """Leaves out the answers that are overdue, since they would pass for answers about this frame."""

        def current(events: Mapping[str, Any]) -> dict[str, Any]:
            answered = (query for query in queries if query.id in events)
            return {q.id: events[q.id] for q in answered if _is_current(events[q.id], q, preview.time)}

        counts = {name: {"value": [], "counts": counts} for name, counts in described["counts"].items()}
        latest, tracks = current(described["latest"]), counts | current(described["tracks"])
        return cls(preview, queries, latest, tracks, datetime.now(UTC) - preview.time > _OLD)


def _is_current(event: Mapping[str, Any], query: Query, time: datetime) -> bool:
    lasts_s: float = _PATIENCE_S + 2 * event["latency_ms"]["total"] / 1e3 + 1 / (query.max_fps or math.inf)
    return (time - datetime.fromisoformat(event["time"])).total_seconds() < lasts_s


class Painter:
    """Makes one stream's JPEGs, one at a time. Its methods block."""

    def __init__(self) -> None:
        self._trails = Trails()
        self._size = (960, 540)

    def paint(self, sight: Sight | None) -> bytes:
        """Without a sight it paints a notice, since a player would go on showing the last picture."""
        if not sight:
            return notice("No picture", self._size)
        image = Image.open(io.BytesIO(sight.preview.jpeg))
        self._size = image.size
        self._trails.extend(sight.preview.time.timestamp(), sight.queries, sight.tracks)
        draw_results(image, sight.queries, sight.latest, sight.tracks, self._trails)
        if sight.is_old:
            _write(image, "No new picture", 0.08)
        return _encoded(image)


def notice(text: str, size: tuple[int, int]) -> bytes:
    """Returns a JPEG with only this text."""
    image = Image.new("RGB", size)
    _write(image, text, 0.5)
    return _encoded(image)


def notice_like(jpeg: bytes, text: str) -> bytes:
    """Returns a notice of a JPEG's size, since some players cannot change theirs."""
    return notice(text, Image.open(io.BytesIO(jpeg)).size)


def _write(image: Image.Image, text: str, down: float) -> None:
    font, middle = (
        ImageFont.load_default(max(12, min(image.size) // 16)),
        (image.width / 2, image.height * down),
    )
    ImageDraw.Draw(image).text(middle, text, "white", font, "mm", stroke_width=3, stroke_fill="black")


def _encoded(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY)
    return buffer.getvalue()
