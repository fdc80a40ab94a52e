"""Converts a query to the engine's branch, and that branch's result to the query's value."""

import json
import sys
from functools import lru_cache
from typing import Any

from engine import Boxes, Branch, Choice, Json, Points, Result, YesNo
from engine.request import CaptionLength, Locate
from stream_service.limits import Limits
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


def to_branch(query: Query, limits: Limits, draft: tuple[int, ...] = ()) -> Branch:
    """Returns what the model is asked. `draft` holds the tokens of the query's last answer."""
    usual_tokens = _JSON_MAX_TOKENS if query.kind == "json" else _MAX_TOKENS
    return Branch(
        _prompt(query),
        max_tokens=query.max_tokens or min(usual_tokens, limits.max_tokens),
        temperature=query.temperature or 0.0,
        top_p=query.top_p or 1.0,
        seed=query.seed,
        constraint=_constraint(query),
        caption="short" if query.kind == "caption" else None,
        draft=draft,
        fit_context=query.locates and query.max_objects is None,
    )


def _prompt(query: Query) -> str:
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


def _constraint(query: Query) -> YesNo | Choice | Json | Locate | None:
    if query.locates:
        kind = Boxes if query.kind == "detect" else Points
        return kind(max_objects=query.max_objects or Locate.max_objects, min_score=query.min_score)
    if query.choices:
        return Choice(list(_typed_choices(*query.choices)))
    if query.json_schema is not None:
        return Json(query.json_schema)
    return YesNo() if query.kind == "yes_no" else None


def to_value(query: Query, result: Result) -> Any:
    """Returns the `value` of the query's result event."""
    if query.locates:
        return [{"label": query.prompt, **place} for place in places(result, query.crop or Crop())]
    if query.kind == "json":
        return json.loads(result.text, parse_float=_finite) if result.finish == "stop" else None
    if query.kind == "yes_no":
        # A greedy answer follows the probability, which sums all spellings of yes, so that the two agree.
        return result.text.lower() == "yes" if query.temperature else (result.probability or 0) >= 0.5
    return _typed_choices(*query.choices or ()).get(result.text, result.text)


def to_probabilities(query: Query, result: Result) -> dict[str, float]:
    """Returns the probability of each of a query's choices, by the choice as typed."""
    typed = _typed_choices(*query.choices or ())
    return {typed.get(choice, choice): share for choice, share in (result.probabilities or {}).items()}


def places(result: Result, crop: Crop) -> list[dict[str, float]]:
    """Returns the boxes or points that were found in a crop, in fractions of the whole frame."""

    def across(x: float) -> float:
        return round(crop.x_min + x * (crop.x_max - crop.x_min), 5)

    def down(y: float) -> float:
        return round(crop.y_min + y * (crop.y_max - crop.y_min), 5)

    return [{"x": across(x), "y": down(y)} for x, y in result.points] + [
        {"x_min": across(left), "y_min": down(top), "x_max": across(right), "y_max": down(bottom)}
        | ({} if score is None else {"score": round(score, 5)})
        for left, top, right, bottom, score in result.boxes
    ]


def _finite(number: str) -> float:
    """Parses a number, clamped to a float's range. A model may write 1e999, and JSON has no infinity."""
    return min(max(float(number), -sys.float_info.max), sys.float_info.max)
