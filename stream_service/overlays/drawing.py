"""Draws results as the page does: boxes and points where they are, and text along the bottom."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from PIL import Image, ImageDraw

from stream_service.overlays.fonts import split_by_font
from stream_service.queries.geometry import Line, Position, Zone
from stream_service.queries.spec import Query

COLOURS = ("#2ee6a8", "#ffd23f", "#ff7eb6", "#6cc4ff")  # one for each query, in turn
ALARM = "#ff3b30"  # of an object that meets a rule
_MAX_LINES = 3  # of one answer
_TRAIL_S = 1.5
_LONGEST_TAG = 40  # characters of an answer beside its object
_Edges = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


class Trails:
    """The recent positions of each track."""

    def __init__(self) -> None:
        self._walks: dict[int, deque[tuple[float, Position]]] = {}

    def extend(self, moment: float, queries: Sequence[Query], tracks: Mapping[str, Any]) -> None:
        former, self._walks = self._walks, {}
        for query in queries:
            for box in tracks[query.id]["value"] if query.id in tracks else ():
                walk = self._walks[box["id"]] = former.get(box["id"], deque())
                walk.append((moment, box["anchor"]))
                while moment - walk[0][0] > _TRAIL_S:
                    walk.popleft()

    def of(self, track: int) -> list[Position]:
        return [position for _, position in self._walks.get(track, ())]


def draw_results(
    image: Image.Image,
    queries: Sequence[Query],
    latest: Mapping[str, Any],
    tracks: Mapping[str, Any] | None = None,
    trails: Trails | None = None,
) -> None:
    pen, tracks, tags = _Pen(image), tracks or {}, _tags(queries, latest)
    lines: list[str] = []
    for query, colour in zip(queries, cycle(COLOURS)):
        if query.crop:
            pen.frame_crop(query.crop.model_dump())
        if query.zone:
            pen.outline_zone(query.zone, colour)
        result = tracks.get(query.id) or latest.get(query.id)
        if query.line:
            pen.draw_line(query.line, result.get("counts", {}) if result else {}, colour)
        if not result or query.each or result.get("finish") == "skipped":
            continue
        if query.locates:
            alerting = _alerting(query, result)
            for place in result["value"]:
                pen.mark(place, ALARM if place in alerting else colour, tags.get(place.get("id"), []))
                if trails and "id" in place:
                    pen.draw_trail(trails.of(place["id"]), colour)
        else:
            lines += islice(pen.wrap(_in_words(result)), _MAX_LINES)
    pen.write_labels()
    pen.write_along_the_bottom(lines)


def draw_alert(image: Image.Image, places: Sequence[Mapping[str, Any]], caption: str) -> Image.Image:
    """Marks an alert's objects, and returns the image with a caption below it, where that hides nothing."""
    pen = _Pen(image)
    for place in places:
        pen.mark(place, ALARM)  # without its label, which would often cover a face
    return pen.above(list(islice(pen.wrap(caption), _MAX_LINES)))


def _alerting(query: Query, result: Mapping[str, Any]) -> list[Any]:
    """Returns the boxes or points that meet a rule. Only `tracks` can tell that of tracked objects."""
    if any("id" in place for place in result["value"]):
        return [place for place in result["value"] if place.get("id") in result.get("alerting", ())]
    return query.alert.places(result["value"]) if query.alert and not query.alert.crossing else []


def _tags(queries: Sequence[Query], latest: Mapping[str, Any]) -> dict[int | None, list[str]]:
    """Returns the answers about each track."""
    tags: dict[int | None, list[str]] = {}
    for result in (latest[query.id] for query in queries if query.each and query.id in latest):
        for found in result["value"] or ():
            if found["value"] is not None:
                answer = " ".join(_answer({**result, **found, "finish": "stop"}).split())
                tags.setdefault(found["id"], []).append(answer[:_LONGEST_TAG])
    return tags


def _in_words(result: Mapping[str, Any]) -> str:
    return f"{result['prompt'] or ''} {_answer(result)}"


def _answer(result: Mapping[str, Any]) -> str:
    kind, value, probability = result["kind"], result["value"], result["probability"]
    if kind in ("yes_no", "choice"):
        answer = value if kind == "choice" else "Yes" if value else "No"
        if probability is not None:
            answer += f" ({1 - probability if value is False else probability:.0%})"
    elif kind == "json":
        answer = json.dumps(value, ensure_ascii=False)
    else:
        answer = value + "…" * (result["finish"] == "length")
    return str(answer)


class _Pen:
    """Draws on one image, and keeps later marks and labels from hiding earlier ones."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._draw = image, ImageDraw.Draw(image, "RGBA")
        self._width, self._height = image.size
        self._size = max(12, min(image.size) // 24)
        self._gap = self._size // 4
        self._line_height = self._size + 2 * self._gap
        self._stroke = max(2, self._size // 5)
        self._boxes: list[_Edges] = []
        self._labels: list[tuple[str, float, float, str]] = []

    def frame_crop(self, crop: Mapping[str, float]) -> None:
        self._draw.rectangle(self._edges(crop), outline="white")

    def outline_zone(self, zone: Zone, colour: str) -> None:
        self._draw.polygon([self._pixel(corner) for corner in zone], f"{colour}22", colour)

    def draw_trail(self, positions: list[Position], colour: str) -> None:
        self._draw.line(
            [self._pixel(position) for position in positions], colour, self._stroke // 2 + 1, "curve"
        )

    def draw_line(self, line: Line, counts: Mapping[str, int], colour: str) -> None:
        """Draws a line, with each direction's count on the side that it leads to."""
        start, end = map(self._pixel, line)
        self._draw.line((start, end), colour, self._stroke)
        along = [(b - a) / (math.dist(start, end) or 1) for a, b in zip(start, end, strict=True)]
        for direction, sign in (("in", 1), ("out", -1)):
            text = f"{direction} {counts.get(direction, 0)}"
            half = self._length(text) / 2 + self._gap
            x = (start[0] + end[0]) / 2 - sign * along[1] * (half + self._size / 2)
            y = (start[1] + end[1]) / 2 + sign * along[0] * self._line_height
            self._labels.append((text, x - half, y + self._line_height / 2, colour))

    def _pixel(self, position: Position) -> Position:
        return position[0] * (self._width - 1), position[1] * (self._height - 1)

    def mark(self, place: Mapping[str, Any], colour: str, tags: Sequence[str] = ()) -> None:
        """Draws a box or a point. Its label waits for `write_labels`, so that no box is drawn over it."""
        detail = (
            f" #{place['id']}" if place.get("id") else f" {place['score']:.0%}" if "score" in place else ""
        )
        label = ", ".join([" ".join(f"{place.get('label', '')}{detail}".split()), *tags])
        # An alarm is bolder, for those who cannot tell red from green, and lies around its object.
        stroke, out = (2 * self._stroke, 2 * self._stroke - 1) if colour == ALARM else (self._stroke, 0)
        if "x" in place:
            x, y, radius = place["x"] * self._width, place["y"] * self._height, self._size / 2.5
            self._draw.circle((x, y), radius + out / 2, colour, "black", 2)
            self._labels.append((label, x + radius, y - radius, colour))
        else:
            edges = self._edges(place)
            self._labels.append((label, *edges[:2], colour))
            left, top, right, bottom = self._set_apart(edges)
            self._draw.rectangle((left - out, top - out, right + out, bottom + out), None, colour, stroke)
            if "anchor" in place:
                self._draw.circle(self._pixel(place["anchor"]), 2 * self._stroke, colour, "black")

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

    def above(self, lines: list[str]) -> Image.Image:
        """Returns a copy of the image with these lines below it. The pen goes on in that copy."""
        self._height += len(lines) * self._line_height + 2 * self._gap
        self._image = self._image.crop((0, 0, self._width, self._height))
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self.write_along_the_bottom(lines)
        return self._image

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
