"""Converts a query to the engine's branch, and that branch's result to the query's value."""

import json
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from engine import Box, Boxes, Branch, Choice, Json, Points, Result, YesNo
from engine.request import CaptionLength, Locate
from stream_service.limits import Limits
from stream_service.queries.anchors import anchor_of, with_anchor
from stream_service.queries.geometry import is_inside
from stream_service.queries.spec import Query
from stream_service.queries.wording import plain_text, question, yes_no_question
from stream_service.sources.views import Crop

CAPTION_PROMPTS: dict[CaptionLength, str] = {
    "short": "Describe this image in one sentence.",
    "normal": "Describe this image.",
    "long": "Describe this image in detail.",
}
_VIDEO_CAPTION_PROMPT = "Describe what happens in one sentence."
_MAX_TOKENS, _JSON_MAX_TOKENS = 32, 256  # for a query that gives no `max_tokens`
_MIN_SHARE = 0.4  # of the frame's best score. Under it, a detector's boxes are mostly phantoms
_OBJECTS_BEFORE_ZONE = 100  # the least that is asked for, since the best may be outside the zone


def to_branch(
    query: Query, limits: Limits, draft: tuple[int, ...] = (), *, is_tracked: bool = False
) -> Branch:
    """Returns what the model is asked. `draft` holds the tokens of the query's last answer."""
    usual_tokens = _JSON_MAX_TOKENS if query.kind == "json" else _MAX_TOKENS
    return Branch(
        asked(query),
        max_tokens=query.max_tokens or min(usual_tokens, limits.max_tokens),
        temperature=query.temperature or 0.0,
        top_p=query.top_p or 1.0,
        seed=query.seed,
        constraint=_constraint(query, is_tracked),
        caption="short" if query.kind == "caption" else None,
        draft=draft,
        fit_context=query.locates and (query.max_objects is None or query.zone is not None),
    )


def asked(query: Query) -> str:
    """Returns the text that the model gets."""
    if query.prompt is None:
        return _VIDEO_CAPTION_PROMPT if query.has_window else CAPTION_PROMPTS["short"]
    return _worded(query.kind, query.prompt)


@lru_cache(maxsize=4096)  # a branch is built again for each new draft
def _worded(kind: str, typed: str) -> str:
    return {"yes_no": yes_no_question, "choice": question}.get(kind, plain_text)(typed)


@lru_cache(maxsize=1024)
def _typed_choices(*choices: str) -> dict[str, str]:
    """Maps each choice as the model scores it to the choice as typed. If two would merge, none is changed."""
    plain = {plain_text(choice): choice for choice in choices}
    return plain if len(plain) == len(choices) else {choice: choice for choice in choices}


def _constraint(query: Query, is_tracked: bool) -> YesNo | Choice | Json | Locate | None:
    if query.locates:
        has_threshold = query.min_score or (query.alert and query.alert.min_probability is not None)
        return (Boxes if query.kind == "detect" else Points)(
            max_objects=max(most_objects(query), _OBJECTS_BEFORE_ZONE if query.zone else 0),
            min_score=query.min_score,
            min_share=0.0 if has_threshold else _MIN_SHARE,
            weak=is_tracked,
        )
    if query.choices:
        return Choice(list(_typed_choices(*query.choices)))
    if query.json_schema is not None:
        return Json(query.json_schema)
    return YesNo() if query.kind == "yes_no" else None


def most_objects(query: Query) -> int:
    return query.max_objects or Locate.max_objects


def is_reported(query: Query, place: dict[str, Any]) -> bool:
    """Returns whether a box or a point is in the query's zone, if that has one."""
    return not query.zone or is_inside(anchor_of(place, query), query.zone)


def to_value(query: Query, result: Result, ids: Sequence[int | None] | None = None) -> Any:
    """Returns the `value` of the query's result event. `ids` has each box's track, if it is tracked."""
    if query.locates:
        found = [{"label": query.prompt, **place} for place in places(result, query.crop or Crop())]
        if query.kind == "detect" and (query.zone or query.line):
            found = [with_anchor(box, query) for box in found]
        if ids is not None:
            found = [place | {"id": track} for place, track in zip(found, ids, strict=True)]
        return [place for place in found if is_reported(query, place)][: most_objects(query)]
    if query.kind == "json":
        return json.loads(result.text, parse_float=_finite) if result.finish == "stop" else None
    if query.kind == "yes_no":
        # A greedy answer follows the probability, which sums all spellings of yes, so that the two agree.
        if query.temperature or result.probability is None:
            return result.text.lower() == "yes"
        return result.probability >= 0.5
    return _typed_choices(*query.choices or ()).get(result.text, result.text)


def is_cut_short(query: Query, result: Result) -> bool:
    """Returns whether the answer ended at `max_tokens` or `max_objects`."""
    if query.zone:
        inside = sum(is_reported(query, place) for place in places(result, query.crop or Crop()))
        return result.finish == "length" or inside > most_objects(query)
    return result.finish == "length"


def to_probabilities(query: Query, result: Result) -> dict[str, float]:
    """Returns the probability of each of a query's choices, by the choice as typed."""
    typed = _typed_choices(*query.choices or ())
    return {typed.get(choice, choice): share for choice, share in (result.probabilities or {}).items()}


def places(result: Result, crop: Crop) -> list[dict[str, float]]:
    """Returns the boxes or points that were found in a crop, in fractions of the whole frame."""
    points = [crop.in_frame(x, y) for x, y in result.points]
    boxes = [box_fields(box_in_frame(box, crop)) for box in result.boxes]
    return [{"x": round(x, 5), "y": round(y, 5)} for x, y in points] + boxes


def box_in_frame(box: Box, crop: Crop) -> Box:
    return Box(*crop.in_frame(box.x_min, box.y_min), *crop.in_frame(box.x_max, box.y_max), box.score)


def box_fields(box: Box) -> dict[str, float]:
    """Returns a box as events give it."""
    return {name: round(value, 5) for name, value in box._asdict().items() if value is not None}


def _finite(number: str) -> float:
    """Parses a number, clamped to a float's range. A model may write 1e999, and JSON has no infinity."""
    return min(max(float(number), -sys.float_info.max), sys.float_info.max)
