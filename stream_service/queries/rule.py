"""A query's alert rule, and whether a result meets it."""

import json
import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from stream_service.events import Observation
from stream_service.queries.schedule import During, Modes
from stream_service.validation import Document, Id, Integer, Number

_YEAR_S = 366 * 86400
_LONGEST_EQUALS = 4000
_LONGEST_CLIP_SIDE_S = 60
_LONGEST_PICTURE_WAIT_S = 30
_DEFAULT_GAP_S = 60.0
_NEVER = object()  # stands in for `gap_s: null`, because `Document` drops nulls


def _check_prompt(prompt: str) -> str:
    if not prompt.strip():
        raise ValueError("must not be empty")
    return prompt.strip()


_Prompt = Annotated[str, AfterValidator(_check_prompt)]


class Verify(Document):
    """The second opinion that an alert needs before it is announced."""

    model: Id
    prompt: _Prompt | None = None  # a yes/no question, in place of the query's own
    timeout_s: Number = Field(default=60.0, gt=0, le=3600)
    retry_s: Number = Field(default=10.0, gt=0, le=_YEAR_S)


class Clip(Document):
    """How much video is kept around an alert's start."""

    before_s: Number = Field(default=5.0, ge=0, le=_LONGEST_CLIP_SIDE_S)
    after_s: Number = Field(default=5.0, ge=0, le=_LONGEST_CLIP_SIDE_S)

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if not (self.before_s or self.after_s):
            raise ValueError("before_s and after_s cannot both be 0")
        return self


class Rule(Document):
    equals: Any = True
    min_probability: Number | None = Field(default=None, ge=0, le=1)
    min_count: Integer = Field(default=1, ge=1, le=1000)
    for_s: Number = Field(default=0.0, ge=0, le=_YEAR_S)
    clear_s: Number = Field(default=2.0, ge=0, le=_YEAR_S)
    cooldown_s: Number = Field(default=0.0, ge=0, le=_YEAR_S)
    gap_s: Number | None = Field(default=None, ge=0, le=_YEAR_S)  # None if left out; a null is infinite
    during: During = None  # with this or `modes`, it is armed only while one of them holds
    modes: Modes = None
    describe: bool = False
    describe_prompt: _Prompt | None = None
    describe_model: Id | None = None
    verify: Verify | None = None
    clip: Clip | None = None
    picture_wait_s: Number = Field(default=2.0, ge=0, le=_LONGEST_PICTURE_WAIT_S)
    crossing: Literal["in", "out", "any"] | None = None  # if set, crossings start alerts, and results do not
    dwell_s: Number | None = Field(default=None, gt=0, le=_YEAR_S)  # or each object that stays this long

    @property
    def judges_tracks(self) -> bool:
        """Whether tracks start its alerts, in place of results."""
        return bool(self.crossing or self.dwell_s)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, written: Any) -> Any:
        """Turns `describe` on if its prompt or model is given, and keeps a `gap_s` of null."""
        if not isinstance(written, dict):
            return written
        if written.get("describe_prompt") or written.get("describe_model"):
            written = written | {"describe": True}
        return written | {"gap_s": _NEVER} if written.get("gap_s", 0) is None else written

    @field_validator("gap_s", mode="wrap")
    @classmethod
    def _read_gap(cls, gap_s: Any, check: ValidatorFunctionWrapHandler) -> Any:
        return math.inf if gap_s is _NEVER else check(gap_s)

    @field_serializer("gap_s")
    def _write_gap(self, gap_s: float | None) -> float | None:
        return None if gap_s == math.inf else gap_s

    @field_validator("equals")
    @classmethod
    def _check_equals(cls, equals: Any) -> Any:
        try:
            written = json.dumps(equals, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, RecursionError):
            raise ValueError("must be true, false, text or a mapping") from None
        if len(written) > _LONGEST_EQUALS:
            raise ValueError(f"must be at most {_LONGEST_EQUALS:,} bytes")
        return equals

    @model_validator(mode="after")
    def _check_crossing(self) -> Self:
        if self.crossing and self.for_s:
            raise ValueError("a crossing takes no time, so its rule takes no for_s")
        if self.dwell_s and (self.crossing or self.for_s):
            raise ValueError("dwell_s times each object's stay, so its rule takes neither for_s nor crossing")
        is_absence = str(self.equals).lower() in ("false", "no", "off", "0")
        if self.judges_tracks and (self.min_count > 1 or is_absence):
            each = "crossing" if self.crossing else "object that stays for dwell_s"
            raise ValueError(f"each {each} is an alert, so its rule takes neither equals nor min_count")
        return self

    def for_kind(self, kind: str, choices: list[str] | None) -> Self:
        """Returns the rule with `equals` in this kind's type, since YAML gives text. Raises ValueError."""
        equals = self.equals
        if self.dwell_s and kind != "detect":
            raise ValueError(f"dwell_s is for the kind 'detect'; for {kind!r}, use for_s")
        if kind in ("yes_no", "detect", "point"):
            try:
                equals = TypeAdapter(bool).validate_python(equals)
            except ValidationError:
                raise ValueError(f"for the kind {kind!r}, equals is true or false") from None
        elif kind == "choice":
            if (equals := equals.strip() if isinstance(equals, str) else None) not in (choices or []):
                raise ValueError(f"equals must be one of the choices: {', '.join(choices or [])[:300]}")
        elif kind == "json" and not (isinstance(equals, dict) and equals):
            raise ValueError("for the kind 'json', equals maps fields to the values that set it off")
        elif kind != "json" and not isinstance(equals, str):
            raise ValueError(f"for the kind {kind!r}, equals is the text that sets it off; or use 'yes_no'")
        return self.model_copy(update={"equals": equals})

    def longest_gap_s(self, *, has_source: bool) -> float:
        """Returns how long a gap must be to end an alert, which may be infinite."""
        if self.gap_s is None:
            return _DEFAULT_GAP_S if has_source else math.inf
        return self.gap_s

    def is_met(self, result: Observation) -> bool | None:
        """Returns whether a result meets the rule, or None if the result says nothing."""
        kind, value, probability = result["kind"], result["value"], result["probability"]
        least = 0.5 if self.min_probability is None else self.min_probability
        if value is None or result.get("unfamiliar"):
            return None
        if kind == "yes_no":
            if probability is None:
                return bool(value == self.equals)
            return (probability if self.equals else 1 - probability) >= least
        if kind == "choice":
            return bool(value == self.equals and (probability is None or probability >= least))
        if kind in ("detect", "point"):
            return bool((len(self._sure(value)) >= self.min_count) == self.equals)
        return _holds(value, self.equals) if kind == "json" else _plain(value) == _plain(self.equals)

    def places(self, value: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Returns the boxes or points by which an answer meets the rule. Missing objects have none."""
        sure = self._sure(value)
        return sure if self.equals and len(sure) >= self.min_count else []

    def _sure(self, places: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """There is no default threshold: a detector's scores are far under 0.5 even when it is right."""
        return [place for place in places if place.get("score", 1) >= (self.min_probability or 0)]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".!")


def _holds(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(k in value and _holds(value[k], v) for k, v in wanted.items())
    return bool(wanted in (value, json.dumps(value)))  # from YAML, 2 and true come as text
