"""A query as users write it, and the links between a stream's queries."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import Any, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from engine import Choice
from stream_service.errors import InputError
from stream_service.limits import DETECTOR, Limits
from stream_service.queries.examples import FileExample, Value, checked_value
from stream_service.queries.geometry import MOST_CORNERS, Anchor, Position, check_line, check_zone
from stream_service.queries.rule import Rule
from stream_service.queries.schemas import check_user_schema
from stream_service.sources.views import Crop
from stream_service.validation import Document, Id, Integer, Number, suggest

Kind = Literal["caption", "ask", "yes_no", "choice", "json", "detect", "point"]
KINDS = get_args(Kind)
_TEXT_KINDS, _LOCATING_KINDS = KINDS[:5], KINDS[5:]
_KINDS_THAT_TAKE = {
    "max_tokens": ("caption", "ask", "json"),
    "choices": ("choice",),
    "examples": ("yes_no", "choice"),
    "schema": ("json",),
    **dict.fromkeys(("frames", "span_s", "temperature", "top_p", "seed", "each"), _TEXT_KINDS),
    **dict.fromkeys(("max_objects", "min_score", "zone"), _LOCATING_KINDS),
    **dict.fromkeys(("track", "line", "anchor"), ("detect",)),
}
_NEEDED_BY_KIND = {"choice": "choices", "json": "schema"}
_KINDS_NAMED_BY = {"when": ("yes_no", *_LOCATING_KINDS), "each": ("detect",)}
_Positions = list[tuple[Number, Number]]


class Query(Document):
    """A standing question to a stream's frames."""

    id: Id = Field(default_factory=str)  # a stream gives an id to a query that has none
    kind: Kind
    prompt: str | None = None
    max_tokens: Integer | None = Field(default=None, ge=1)
    max_fps: Number | None = Field(default=None, gt=0)
    crop: Crop | None = None
    temperature: Number | None = Field(default=None, ge=0)
    top_p: Number | None = Field(default=None, gt=0, le=1)
    seed: Integer | None = None
    choices: list[str] | None = Field(default=None, max_length=4096, fail_fast=True)
    json_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    frames: Integer | None = Field(default=None, ge=1)
    span_s: Number | None = Field(default=None, ge=0.01, le=86400)
    max_objects: Integer | None = Field(default=None, ge=1, le=1000)
    min_score: Number | None = Field(default=None, gt=0, le=1)
    alert: Rule | None = None
    track: bool | None = None
    zone: _Positions | None = Field(default=None, max_length=MOST_CORNERS, fail_fast=True)
    line: _Positions | None = Field(default=None, max_length=MOST_CORNERS, fail_fast=True)
    anchor: Anchor | None = None
    each: Id | None = None
    when: Id | None = None
    model: Id | None = None  # by default, the first that can answer this kind
    # Only a file can give these.
    examples: SkipJsonSchema[list[FileExample] | None] = Field(default=None, exclude=True, fail_fast=True)

    @property
    def locates(self) -> bool:
        return self.kind in _LOCATING_KINDS

    @property
    def taught_values(self) -> tuple[Value, ...]:
        """The values that each need an example. There are none if the query cannot be taught."""
        if self.has_window:
            return ()
        return (False, True) if self.kind == "yes_no" else tuple(self.choices or ())

    @property
    def keeps_image(self) -> bool:
        """Whether a frame must stay readable after its result, for an alert's image or as an example."""
        return bool(self.taught_values) or (self.alert is not None and not self.alert.judges_tracks)

    @property
    def written(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, by_alias=True) | {
            field: [list(position) for position in positions]
            for field, positions in (("zone", self.zone), ("line", self.line))
            if positions
        }

    @property
    def has_window(self) -> bool:
        return (self.frames or 1) > 1

    @field_validator("kind", mode="before")
    @classmethod
    def _check_kind(cls, kind: Any) -> Any:
        if kind not in KINDS:
            raise ValueError(f"there is no kind {str(kind)[:80]!r}; {suggest(str(kind), KINDS)}")
        return kind

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        # A YAML block ends in a newline, which would change the answer.
        return prompt.strip()

    @field_validator("choices")
    @classmethod
    def _check_choices(cls, choices: list[str]) -> list[str]:
        choices = [choice.strip() for choice in choices]
        Choice(choices)  # raises ValueError
        return choices

    @field_validator("zone", "line", mode="before")
    @classmethod
    def _check_pairs(cls, positions: Any) -> Any:
        pairs = positions[: MOST_CORNERS + 1] if isinstance(positions, list | tuple) else [None]
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError("must be a list of points, each as [x, y]")
        return positions

    @field_validator("zone", "line")
    @classmethod
    def _check_geometry(cls, positions: list[Position], field: ValidationInfo) -> list[Position]:
        (check_zone if field.field_name == "zone" else check_line)(positions)
        return positions

    @field_validator("alert")
    @classmethod
    def _fit_rule_to_kind(cls, rule: Rule, so_far: ValidationInfo) -> Rule:
        kind = so_far.data.get("kind")  # None if it was wrong
        return rule.for_kind(kind, so_far.data.get("choices")) if kind else rule

    @field_validator("examples")
    @classmethod
    def _fit_examples_to_kind(cls, examples: list[FileExample], so_far: ValidationInfo) -> list[FileExample]:
        if so_far.data.get("kind") not in _KINDS_THAT_TAKE["examples"]:
            return examples  # `_check_fields_of_kind` refuses them
        choices = so_far.data.get("choices")
        return [each.model_copy(update={"value": checked_value(each.value, choices)}) for each in examples]

    @model_validator(mode="after")
    def _check_fields_of_kind(self) -> Self:
        if self.kind == "caption" and self.prompt is not None:
            raise ValueError("a caption takes no prompt; use the kind 'ask' for your own words")
        if self.kind != "caption" and not self.prompt:
            raise ValueError(f"a query of the kind {self.kind!r} needs a prompt")
        for field, kinds in _KINDS_THAT_TAKE.items():
            is_given = getattr(self, "json_schema" if field == "schema" else field) is not None
            if is_given and self.kind not in kinds:
                raise ValueError(f"the kind {self.kind!r} takes no {field}; these do: {', '.join(kinds)}")
            if not is_given and _NEEDED_BY_KIND.get(self.kind) == field:
                raise ValueError(f"a query of the kind {self.kind!r} needs its {field}")
        if self.span_s and self.frames is None:
            raise ValueError("span_s needs frames, the number of frames to spread over it")
        if self.each and (self.crop or self.frames):
            raise ValueError("each shows the model one object's crop, so it takes neither crop nor frames")
        if self.examples and not self.taught_values:
            raise ValueError("an example is one image, so a query with frames takes none")
        if self.line and self.track is False:
            raise ValueError("a line needs tracking: remove `track: false`")
        if self.alert and self.alert.dwell_s and self.track is False:
            raise ValueError("dwell_s needs tracking: remove `track: false`")
        if self.alert and self.alert.crossing and not self.line:
            raise ValueError("a rule with crossing needs a line on its query")
        return self

    def can_wait_for(self, others: Mapping[str, "Query"]) -> bool:
        """Returns whether its `when` and its `each` name queries of a fitting kind among these."""
        names = ((getattr(self, field), kinds) for field, kinds in _KINDS_NAMED_BY.items())
        return all(name in others and others[name].kind in kinds for name, kinds in names if name)

    def check_models(self, limits: Limits, path: str) -> None:
        """Raises InputError if the query or its rule names a model that the settings do not have."""
        limits.check_model(self.model, f"{path}.model")
        if rule := self.alert:
            verifier = rule.verify.model if rule.verify else None
            for field, name in (("describe_model", rule.describe_model), ("verify.model", verifier)):
                limits.check_model(name, param := f"{path}.alert.{field}")
                if name == DETECTOR:
                    raise InputError("bad_query", f"{param}: a detector answers no questions", param=param)

    def check(self, limits: Limits, path: str) -> None:
        """Raises InputError if the query is over a limit, or its schema cannot be used. It may block."""
        rule, name = self.alert or Rule(), self.id or self.kind
        verify_prompt = rule.verify.prompt if rule.verify else None
        for field, limit, amount, what in [
            ("alert", "max_prompt_chars", len(rule.describe_prompt or ""), "characters in the rule"),
            ("alert", "max_prompt_chars", len(verify_prompt or ""), "characters in the rule"),
            ("prompt", "max_prompt_chars", len(self.prompt or ""), "characters"),
            ("max_tokens", "max_tokens", self.max_tokens or 0, "max_tokens"),
            ("choices", "max_choices", len(self.choices or []), "choices"),
            ("choices", "max_prompt_chars", sum(map(len, self.choices or [])), "characters in the choices"),
            ("examples", "max_examples", len(self.examples or []), "examples"),
            ("frames", "max_images", self.frames or 0, "frames"),
        ]:
            limits.enforce(limit, amount, f"{what} of the query {name!r}", param=f"{path}.{field}")
        if self.json_schema is not None:
            check_user_schema(self.json_schema, limits, f"{path}.schema")


def tracked_ids(queries: Sequence[Query]) -> set[str]:
    """Returns the ids of the queries whose objects are tracked."""
    own = {q.id for q in queries if q.track or q.line or (q.alert and q.alert.dwell_s)}
    return own | {q.each for q in queries if q.each}


def check_links(queries: Sequence[Query]) -> None:
    """Raises InputError unless each `when` and `each` names a fitting query, without a circle."""
    by_id = {query.id: query for query in queries}
    for index, query in enumerate(queries):
        for field, kinds in _KINDS_NAMED_BY.items():
            if (name := getattr(query, field)) is None:
                continue
            if name not in by_id:
                others = [other.id for other in queries if other.kind in kinds and other is not query]
                cause = "which the stream would not have" + (f"; {suggest(name, others)}" if others else "")
            elif by_id[name].kind not in kinds:
                cause = f"whose kind is {by_id[name].kind!r} and not {' or '.join(map(repr, kinds))}"
            elif query.id in _awaited(name, by_id):
                cause = "so that the queries wait for each other in a circle"
            else:
                continue
            message = f"the `{field}` of the query {query.id!r} names {name!r}, {cause}"
            raise InputError("bad_query", message, param=f"queries[{index}].{field}")


def _awaited(name: str, by_id: dict[str, Query]) -> list[str]:
    """Returns this id, and those of all the queries that it waits for."""
    found = [name]
    for query in filter(None, map(by_id.get, found)):  # the list grows meanwhile
        found += {link for link in (query.when, query.each) if link and link not in found}
    return found


def with_ids(queries: Sequence[Query], taken: Collection[str] = ()) -> list[Query]:
    """Returns the queries, with a free id for each that has none."""
    taken = {*taken, *(query.id for query in queries)}
    numbers = {kind: count(1) for kind in KINDS}

    def free_id(kind: str) -> str:
        names = (kind if number == 1 else f"{kind}-{number}" for number in numbers[kind])
        return next(name for name in names if name not in taken)

    return [q if q.id else q.model_copy(update={"id": free_id(q.kind)}) for q in queries]
