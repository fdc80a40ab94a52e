"""A query and a stream, as users write them."""

from dataclasses import replace
from itertools import count
from typing import Any, Literal, Self, get_args

from pydantic import Field, SecretStr, field_validator, model_validator

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source, parse_source
from stream_service.sources.views import Crop
from stream_service.validation import Document, Id, Integer, Number, suggest, validate

Kind = Literal["caption", "ask", "yes_no"]
KINDS = get_args(Kind)


class Query(Document):
    id: Id = ""  # a stream names those that come without one
    kind: Kind
    prompt: str | None = None
    max_tokens: Integer | None = Field(default=None, ge=1)
    max_fps: Number | None = Field(default=None, gt=0)
    crop: Crop | None = None
    temperature: Number | None = Field(default=None, ge=0)
    top_p: Number | None = Field(default=None, gt=0, le=1)
    seed: Integer | None = None

    @field_validator("kind", mode="before")
    @classmethod
    def _check_kind(cls, kind: Any) -> Any:
        if kind not in KINDS:
            raise ValueError(f"there is no kind {str(kind)[:80]!r}; {suggest(str(kind), KINDS)}")
        return kind

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        prompt.encode()  # JSON can spell half a character, which no event could then carry
        # A YAML block ends in a newline, which would change the answer.
        return prompt.strip()

    @model_validator(mode="after")
    def _check_fields_of_kind(self) -> Self:
        if self.kind == "caption" and self.prompt is not None:
            raise ValueError("a caption takes no prompt; use the kind 'ask' for your own words")
        if self.kind != "caption" and not self.prompt:
            raise ValueError(f"a query of the kind {self.kind!r} needs a prompt")
        if self.kind == "yes_no" and self.max_tokens is not None:
            raise ValueError("a yes_no is one token, and takes no max_tokens")
        return self


class StreamSpec(Document):
    queries: list[Query] = Field(default_factory=list, fail_fast=True)
    source: SecretStr | None = Field(default=None, max_length=2048)  # without one, frames are pushed
    username: str | None = Field(default=None, max_length=256)
    password: SecretStr | None = Field(default=None, max_length=256)

    @property
    def origin(self) -> Source | None:
        """The source with its login. The fields stand before the URL's own user part."""
        if self.source is None:
            return None
        source = parse_source(self.source.get_secret_value())
        password = source.password if self.password is None else self.password.get_secret_value()
        return replace(source, username=self.username or source.username, password=password)

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: SecretStr) -> SecretStr:
        parse_source(source.get_secret_value())
        return source

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username or self.password) and not (self.origin and self.origin.is_network):
            raise ValueError("a username or password needs a source that is a URL")
        return self

    @field_validator("queries")
    @classmethod
    def _name_queries(cls, queries: list[Query]) -> list[Query]:
        taken: set[str] = set()
        for query in queries:
            if query.id in taken:
                raise ValueError(f"two queries have the id {query.id!r}")
            if query.id:
                taken.add(query.id)
        numbers = {kind: count(1) for kind in KINDS}

        def free_name(kind: str) -> str:
            names = (kind if number == 1 else f"{kind}-{number}" for number in numbers[kind])
            return next(name for name in names if name not in taken)

        return [q if q.id else q.model_copy(update={"id": free_name(q.kind)}) for q in queries]

    def check(self, limits: Limits) -> None:
        limits.enforce("max_queries", len(self.queries), "queries on a stream", param="queries")
        for index, query in enumerate(self.queries):
            where, path = f"of the query {query.id!r}", f"queries[{index}]"
            characters, tokens = len(query.prompt or ""), query.max_tokens or 0
            limits.enforce("max_prompt_chars", characters, f"characters {where}", param=f"{path}.prompt")
            limits.enforce("max_tokens", tokens, f"max_tokens {where}", param=f"{path}.max_tokens")


def parse_stream(written: object, limits: Limits) -> StreamSpec:
    """Raises InputError."""
    if isinstance(written, dict) and isinstance(queries := written.get("queries"), list):
        limits.enforce("max_queries", len(queries), "queries on a stream", param="queries")
    try:
        spec = validate(StreamSpec, written, "bad_stream")
    except InputError as error:
        field = (error.param or "").partition("[")[0]
        error.code = "bad_query" if field == "queries" else "bad_source" if field == "source" else error.code
        raise
    spec.check(limits)
    return spec
