"""`each`: which of a query's tracked objects is asked about next, and what has been answered for them."""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from engine import Result, Timing
from engine.events import Reuse
from stream_service.queries.answers import to_value
from stream_service.queries.spec import Query
from stream_service.scheduling.window import FrameTile
from stream_service.sources.views import Crop
from stream_service.tracking.stream_tracking import Objects

MOST_NEW = 4  # objects that are asked about for the first time on one frame

_MARGIN = 0.1  # of a box's width and height, on each side
_EDGES = ("x_min", "y_min", "x_max", "y_max")
_UNASKED = {"value": None, "probability": None, "frame": None}


class _ObjectAnswer(NamedTuple):
    turn: int
    tokens: tuple[int, ...]
    fields: dict[str, Any]


@dataclass(eq=False)
class Round:
    """The objects that are asked about on one frame. Each is a request, and together they give one result."""

    objects: Objects
    answers: "ObjectAnswers"
    unsent: deque[tuple[int, FrameTile]]  # each with its track
    awaited: int  # answers, of the unsent ones too
    outputs: list[Result] = field(default_factory=list)

    @property
    def total(self) -> Result:
        """The answers' costs, as one result."""
        outputs = self.outputs
        return Result(
            request="",
            branch=0,
            finish="length" if any(output.finish == "length" for output in outputs) else "stop",
            timing=Timing(
                prefill_ms=max((output.timing.prefill_ms for output in outputs), default=0.0),
                decode_ms=max((output.timing.decode_ms for output in outputs), default=0.0),
            ),
            reuse=Reuse(**{name: sum(vars(o.reuse)[name] for o in outputs) for name in vars(Reuse())}),
        )


class ObjectAnswers:
    """One query's newest answer for each track."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._answers: dict[int, _ObjectAnswer] = {}
        self._turns = count()

    def next_crops(self, objects: Objects) -> dict[int, Crop]:
        """Returns the crops to ask about, by track: the new objects, or else the longest waiting.

        An object is asked about only while it is in good view, so that a sliver of it overrules nothing.
        """
        self._answers = {track: answer for track, answer in self._answers.items() if track in objects.alive}
        chosen = sorted(objects.clear - self._answers.keys())[:MOST_NEW]
        if objects.clear and not chosen:
            chosen = [min(objects.clear, key=lambda track: self._answers[track].turn)]
        return {track: crop_around(objects.shown[track]) for track in chosen}

    def draft(self, track: int) -> tuple[int, ...]:
        return answer.tokens if (answer := self._answers.get(track)) else ()

    def note(self, track: int, frame: int, output: Result) -> None:
        fields = {"value": to_value(self._query, output), "probability": output.probability, "frame": frame}
        self._answers[track] = _ObjectAnswer(next(self._turns), output.tokens, fields)

    def value(self, objects: Objects) -> list[dict[str, Any]]:
        """Returns the `value` of the query's result."""
        return [
            {"id": track}
            | {edge: box[edge] for edge in _EDGES}
            | (answer.fields if (answer := self._answers.get(track)) else _UNASKED)
            for track, box in objects.shown.items()
        ]


def crop_around(box: dict[str, Any]) -> Crop:
    across, down = (max(_MARGIN * (box[f"{axis}_max"] - box[f"{axis}_min"]), 1e-4) for axis in "xy")
    edges = (box["x_min"] - across, box["y_min"] - down, box["x_max"] + across, box["y_max"] + down)
    return Crop(**{name: min(max(edge, 0), 1) for name, edge in zip(_EDGES, edges, strict=True)})
