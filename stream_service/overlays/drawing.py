"""Draws results as the page does: boxes and points where they are, and text along the bottom."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import cycle, islice
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from stream_service.queries.spec import Query

COLOURS = ("#2ee6a8", "#ffd23f", "#ff7eb6", "#6cc4ff")  # a query each, in turn
_MAX_LINES = 3  # of one answer


def draw_results(image: Image.Image, queries: Sequence[Query], latest: Mapping[str, Any]) -> None:
    pen = _Pen(image)
    lines: list[str] = []
    for query, colour in zip(queries, cycle(COLOURS)):
        if query.crop:
            pen.rectangle(query.crop.model_dump(), "white", 1)
        if (result := latest.get(query.id)) and query.locates:
            for place in result["value"]:
                pen.mark(place, colour)
        elif result:
            lines += islice(pen.wrap(_in_words(result)), _MAX_LINES)
    pen.write_along_the_bottom(lines)


def _in_words(result: Mapping[str, Any]) -> str:
    kind, value, probability = result["kind"], result["value"], result["probability"]
    if kind == "yes_no":
        answer = f"Yes ({probability:.0%})" if value else f"No ({1 - probability:.0%})"
    elif kind == "choice":
        answer = f"{value} ({probability:.0%})"
    elif kind == "json":
        answer = json.dumps(value, ensure_ascii=False)
    else:
        answer = value + "…" * (result["finish"] == "length")
    return f"{result['prompt'] or ''} {answer}"


@lru_cache(maxsize=4)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


class _Pen:
    def __init__(self, image: Image.Image) -> None:
        self._draw = ImageDraw.Draw(image, "RGBA")
        self._width, self._height = image.size
        self._size = max(12, min(image.size) // 24)
        self._font = _font(self._size)
        self._gap = self._size // 4
        self._line_height = self._size + 2 * self._gap

    def rectangle(self, box: Mapping[str, float], colour: str, width: int) -> None:
        left, right = (box[edge] * (self._width - 1) for edge in ("x_min", "x_max"))
        top, bottom = (box[edge] * (self._height - 1) for edge in ("y_min", "y_max"))
        self._draw.rectangle((left, top, right, bottom), outline=colour, width=width)

    def mark(self, place: Mapping[str, Any], colour: str) -> None:
        label = " ".join(place["label"].split()) + (f" {place['score']:.0%}" if "score" in place else "")
        if "x" in place:
            x, y, radius = place["x"] * self._width, place["y"] * self._height, self._size / 2.5
            self._draw.circle((x, y), radius, colour, "black", 2)
            self._label(label, x + radius, y - radius, colour)
        else:
            self.rectangle(place, colour, max(2, self._size // 5))
            self._label(label, place["x_min"] * self._width, place["y_min"] * self._height, colour)

    def _label(self, text: str, left: float, bottom: float, colour: str) -> None:
        width = self._font.getlength(text) + 2 * self._gap
        left, top = max(min(left, self._width - width), 0), max(bottom - self._line_height, 0)
        self._draw.rectangle((left, top, left + width, top + self._line_height), colour)
        self._draw.text((left + self._gap, top + self._line_height / 2), text, "black", self._font, "lm")

    def wrap(self, text: str) -> Iterator[str]:
        line = ""
        for word in text.split():
            if line and self._font.getlength(f"{line} {word}") > self._width - 4 * self._gap:
                yield line
                line = word
            else:
                line = f"{line} {word}".lstrip()
        yield line

    def write_along_the_bottom(self, lines: list[str]) -> None:
        if lines:
            top = self._height - len(lines) * self._line_height - 2 * self._gap
            self._draw.rectangle((0, top, self._width, self._height), (0, 0, 0, 174))
            for number, line in enumerate(lines):
                middle = top + self._gap + (number + 0.5) * self._line_height
                self._draw.text((2 * self._gap, middle), line, "white", self._font, "lm")
