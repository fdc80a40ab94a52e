"""A stream as users write it, and the parsers that check streams and queries against the limits."""

import re
from dataclasses import replace
from typing import Any, Self, TypeVar

from pydantic import Field, SecretStr, field_validator, model_validator

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.mask_spec import WrittenMask
from stream_service.queries.spec import Query, check_links, with_ids
from stream_service.sources.address import Source, parse_source
from stream_service.validation import Document, Integer, validate

SOURCE_KEYS = {"source", "username", "password"}
LOGIN_NEEDS_URL = "a username or password needs a source that is a URL"
_NULLABLE = ("name", "source", "verify_tls", "change_gate")


class QueryList(Document):
    """A socket's `queries` message. Some queries may have no id yet, or wait for one of their stream."""

    queries: list[Query] = Field(default_factory=list, fail_fast=True)
    mask: WrittenMask = ()  # over the upright frame

    @field_validator("queries")
    @classmethod
    def _check_ids(cls, queries: list[Query]) -> list[Query]:
        taken: set[str] = set()
        for query in queries:
            if query.id and query.id in taken:
                raise ValueError(f"two queries have the id {query.id!r}")
            taken.add(query.id)
        return queries

    def check(self, limits: Limits, *, is_stored: bool = False) -> None:
        """Raises InputError. A stored stream may name a model that the settings no longer have."""
        limits.enforce("max_queries", len(self.queries), "queries on a stream", param="queries")
        for index, query in enumerate(self.queries):
            query.check(limits, f"queries[{index}]")
            if not is_stored:
                query.check_models(limits, f"queries[{index}]")


class StreamSpec(QueryList):
    """A stream, as the settings file takes it."""

    name: str | None = Field(default=None, max_length=100)
    change_gate: bool | None = None  # None: only for live frames that go to a remote model
    rotate: Integer = 0  # degrees clockwise
    remember: bool = False  # keeps a small picture of each new moment, for search
    source: SecretStr | None = Field(default=None, max_length=2048)  # without one, frames are pushed
    username: str | None = Field(default=None, max_length=256)
    password: SecretStr | None = Field(default=None, max_length=256)
    verify_tls: bool | None = None

    @property
    def origin(self) -> Source | None:
        """The source with its login. `username` and `password` override those in the URL."""
        if self.source is None:
            return None
        source = parse_source(self.source.get_secret_value())
        password = source.password if self.password is None else self.password.get_secret_value()
        username = self.username or source.username
        return replace(source, username=username, password=password, verify_tls=self.verify_tls)

    def with_source(self, source: Source | None) -> Self:
        """Returns a copy with this source, which is not checked again."""
        if source is None:
            return self.model_copy(update=dict.fromkeys([*SOURCE_KEYS, "verify_tls"]))
        password = None if source.password is None else SecretStr(source.password)
        beside = {"username": source.username, "password": password, "verify_tls": source.verify_tls}
        return self.model_copy(update={"source": SecretStr(source.location), **beside})

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        return " ".join(name.split()) if re.search(r"[\r\n\t]", name) else name.strip()

    @field_validator("rotate")
    @classmethod
    def _check_rotate(cls, degrees: int) -> int:
        if degrees not in (0, 90, 180, 270):
            raise ValueError("must be 0, 90, 180 or 270 (degrees clockwise)")
        return degrees

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: SecretStr) -> SecretStr:
        parse_source(source.get_secret_value())
        return source

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username or self.password) and not (self.origin and self.origin.is_network):
            raise ValueError(LOGIN_NEEDS_URL)
        return self

    @field_validator("queries")
    @classmethod
    def _name_queries(cls, queries: list[Query]) -> list[Query]:
        return with_ids(queries)

    def check(self, limits: Limits, *, is_stored: bool = False) -> None:
        super().check(limits, is_stored=is_stored)
        check_links(self.queries)


class StreamEdit(StreamSpec):
    """The body of a `PUT`. Only the fields in `model_fields_set` change."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        return self  # the login may be for the stored source


Q = TypeVar("Q", bound=QueryList)


def parse_stream(written: object, limits: Limits, *, from_file: bool = False) -> StreamSpec:
    """Returns the stream that a user wrote, checked against the limits. Raises InputError."""
    return _parse(StreamSpec, written, limits, from_file=from_file)


def parse_edit(written: object, limits: Limits) -> StreamEdit:
    """Like `parse_stream`, for a `PUT`. A null clears the fields that `GET` shows as null when unset."""
    edit = _parse(StreamEdit, written, limits)
    assert isinstance(written, dict)
    return edit.model_copy(update={key: None for key in _NULLABLE if written.get(key, "") is None})


def parse_queries(written: object, limits: Limits) -> QueryList:
    """Like `parse_stream`, for a socket's list of queries."""
    return parse_query_message({"queries": written}, limits)


def parse_query_message(fields: object, limits: Limits) -> QueryList:
    """Like `parse_stream`, for the `queries` and the `mask` of a socket's message."""
    return _parse(QueryList, fields, limits)


def _parse(model: type[Q], written: object, limits: Limits, *, from_file: bool = False) -> Q:
    if isinstance(written, dict) and isinstance(queries := written.get("queries"), list):
        limits.enforce("max_queries", len(queries), "queries on a stream", param="queries")
    try:
        spec = validate(model, written, "bad_stream")
    except InputError as error:
        field = (error.param or "").partition("[")[0]
        code = "bad_query" if field == "queries" else "bad_source" if field == "source" else error.code
        raise InputError(code, str(error), param=error.param) from None
    spec.check(limits)
    for index, query in enumerate(() if from_file else spec.queries):
        _refuse_paths(query, f"queries[{index}]")
    return spec


def parse_query(written: object, query_id: str | None, limits: Limits) -> Query:
    """Returns one query that a user wrote, under the id that its route gives, if any. Raises InputError."""
    if query_id and isinstance(written, dict):
        if written.get("id") not in (None, query_id):
            raise InputError("bad_query", "id: it must be left out, or be the one in the address", param="id")
        written = {**written, "id": query_id}
    [query] = with_ids([validate(Query, written, "bad_query")])
    query.check(limits, "query")
    query.check_models(limits, "query")
    _refuse_paths(query, "query")
    return query


def _refuse_paths(query: Query, path: str) -> None:
    """Refuses `examples`, with which a client could have the service read its own files."""
    if query.examples:
        message = (
            "only the settings and `watch --queries` take this; POST each example to the query's examples"
        )
        raise InputError("bad_query", f"{path}.examples: {message}", param=f"{path}.examples")


def parse_stored(written: dict[str, Any]) -> StreamSpec:
    """Returns a stored stream, unchecked against the limits. Its source is taken as it was stored."""
    spec = validate(StreamSpec, {key: written[key] for key in written.keys() - SOURCE_KEYS}, "bad_stream")
    secrets = {
        name: SecretStr(written[name]) for name in ("source", "password") if written.get(name) is not None
    }
    return spec.model_copy(update=secrets | {"username": written.get("username")})
