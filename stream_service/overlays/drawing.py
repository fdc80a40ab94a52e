"""Draws results as the page does: boxes and points where they are, and text along the bottom."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from PIL import Image, ImageDraw

from stream_service.overlays.fonts import split_by_font
from stream_service.queries.spec import Query

COLOURS = ("#2ee6a8", "#ffd23f", "#ff7eb6", "#6cc4ff")  # a query each, in turn
_MAX_LINES = 3  # of one answer
_Edges = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


def draw_results(image: Image.Image, queries: Sequence[Query], latest: Mapping[str, Any]) -> None:
    pen = _Pen(image)
    lines: list[str] = []
    for query, colour in zip(queries, cycle(COLOURS)):
        if query.crop:
            pen.frame_crop(query.crop.model_dump())
        if (result := latest.get(query.id)) and query.locates:
            for place in result["value"]:
                pen.mark(place, colour)
        elif result:
            lines += islice(pen.wrap(_in_words(result)), _MAX_LINES)
    pen.write_labels()
    pen.write_along_the_bottom(lines)


def _in_words(result: Mapping[str, Any]) -> str:
    kind, value, probability = result["kind"], result["value"], result["probability"]
    if kind in ("yes_no", "choice"):
        answer = value if kind == "choice" else "Yes" if value else "No"
        if probability is not None:
            answer += f" ({1 - probability if value is False else probability:.0%})"
    elif kind == "json":
        answer = json.dumps(value, ensure_ascii=False)
    else:
        answer = value + "…" * (result["finish"] == "length")
    return f"{result['prompt'] or ''} {answer}"


class _Pen:
    """Draws on one image, and keeps later marks and labels from hiding earlier ones."""

    def __init__(self, image: Image.Image) -> None:
        self._draw = ImageDraw.Draw(image, "RGBA")
        self._width, self._height = image.size
        self._size = max(12, min(image.size) // 24)
        self._gap = self._size // 4
        self._line_height = self._size + 2 * self._gap
        self._stroke = max(2, self._size // 5)
        self._boxes: list[_Edges] = []
        self._labels: list[tuple[str, float, float, str]] = []

    def frame_crop(self, crop: Mapping[str, float]) -> None:
        self._draw.rectangle(self._edges(crop), outline="white")

    def mark(self, place: Mapping[str, Any], colour: str) -> None:
        """Draws a box or a point. Its label waits for `write_labels`, so that no box is drawn over it."""
        label = " ".join(place["label"].split()) + (f" {place['score']:.0%}" if "score" in place else "")
        if "x" in place:
            x, y, radius = place["x"] * self._width, place["y"] * self._height, self._size / 2.5
            self._draw.circle((x, y), radius, colour, "black", 2)
            self._labels.append((label, x + radius, y - radius, colour))
        else:
            edges = self._edges(place)
            self._labels.append((label, *edges[:2], colour))
            self._draw.rectangle(self._set_apart(edges), outline=colour, width=self._stroke)

    def _edges(self, box: Mapping[str, float]) -> _Edges:
        left, right = (box[edge] * (self._width - 1) for edge in ("x_min", "x_max"))
        top, bottom = (box[edge] * (self._height - 1) for edge in ("y_min", "y_max"))
        return left, top, right, bottom

    def _set_apart(self, edges: _Edges) -> _Edges:
        """Returns the edges of a box, moved inwards for as long as they would cover an earlier box's."""
        step = self._stroke
        while any(
            max(abs(a - b) for a, b in zip(edges, box, strict=True)) < step - 0.01 for box in self._boxes
        ):
            left, top, right, bottom = edges
            if min(right - left, bottom - top) < 4 * step:
                break
            edges = (left + step, top + step, right - step, bottom - step)
        self._boxes.append(edges)
        return edges

    def write_labels(self) -> None:
        """Draws each label above its mark, or below the labels that are already there."""
        taken: list[_Edges] = []
        for text, left, bottom, colour in self._labels:
            width, height = self._length(text) + 2 * self._gap, self._line_height
            left, top = max(min(left, self._width - width), 0), max(bottom - height, 0)
            for other_left, other_top, other_right, other_bottom in sorted(taken, key=lambda edges: edges[1]):
                if (
                    left < other_right
                    and other_left < left + width
                    and other_top - height < top < other_bottom
                ):
                    top = other_bottom
            taken.append((left, top, left + width, top + height))
            self._draw.rectangle(taken[-1], colour)
            self._write(text, left + self._gap, top + height / 2, "black")

    def wrap(self, text: str) -> Iterator[str]:
        """Yields lines that fit. They end at a space, or anywhere in a script that has none."""
        line, room = "", self._width - 4 * self._gap
        for word in text.split():
            for piece in [f" {word}"] if self._length(word) <= room else f" {word}":
                if line and self._length(line + piece) > room:
                    yield line.rstrip()
                    line = ""
                line = (line + piece).lstrip()
        yield line

    def write_along_the_bottom(self, lines: list[str]) -> None:
        if lines:
            top = self._height - len(lines) * self._line_height - 2 * self._gap
            self._draw.rectangle((0, top, self._width, self._height), (0, 0, 0, 174))
            for number, line in enumerate(lines):
                self._write(
                    line, 2 * self._gap, top + self._gap + (number + 0.5) * self._line_height, "white"
                )

    def _length(self, text: str) -> float:
        return sum(font.getlength(run) for run, font in split_by_font(text, self._size))

    def _write(self, text: str, left: float, middle: float, colour: str) -> None:
        for run, font in split_by_font(text, self._size):
            self._draw.text((left, middle + self._size / 3), run, colour, font, "ls")  # on one baseline
            left += font.getlength(run)
