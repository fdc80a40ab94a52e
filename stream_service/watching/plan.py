"""Checks the arguments of `watch`, and sorts them into its own options, a stream's fields and settings."""

import os
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import cv2
from pydantic import PlainValidator

from stream_service.errors import InputError
from stream_service.queries.spec import tracked_ids
from stream_service.queries.stream_spec import StreamSpec, parse_stream
from stream_service.settings.load import load_queries, load_settings
from stream_service.settings.model import Settings
from stream_service.sources.address import CAMERA_PREFIX
from stream_service.sources.given import is_one_frame
from stream_service.sources.parts import WHOLE, Part, parse_time
from stream_service.validation import Document, refuse_surrogates, suggest, validate


def parse_rate(written: object) -> Fraction:
    """Returns a number of frames a second. Raises ValueError."""
    try:
        rate = Fraction(str(written))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{written!r} is not a number such as 2, 0.5 or 1/3") from None
    if rate < 0:
        raise ValueError("it must be 0 or more")
    return rate.limit_denominator(10**6) or rate  # the float 1 / 3 is meant as a third


class Options(Document):
    """The keywords that only `watch` has. Each but `bgr` is also the command's flag of that name."""

    fps: Annotated[Fraction, PlainValidator(parse_rate)] | None = None
    live: bool = False
    start: Annotated[float, PlainValidator(parse_time)] = WHOLE.start
    end: Annotated[float, PlainValidator(parse_time)] = WHOLE.end
    spans: bool = False
    bgr: bool = False
    out: Path | None = None
    snapshots: Path | None = None
    csv: Path | None = None
    visits: Path | None = None

    @property
    def part(self) -> Part:
        return Part(self.start, self.end)


@dataclass(frozen=True)
class Plan:
    """What to watch, and how. If `spec` has no source, `frames` are the source."""

    settings: Settings
    spec: StreamSpec
    options: Options
    frames: Iterable[Any] | AsyncIterable[Any] = ()

    def __post_init__(self) -> None:
        options, source = self.options, self.spec.origin
        if options.end <= options.start:
            raise InputError("bad_settings", "--end must be later than --start")
        if options.part != WHOLE and not source:
            raise InputError("bad_settings", "start and end are for a recording: slice an iterable yourself")
        taken = {Path(source.location).resolve(): "the source"} if source else {}
        taken |= {options.out.resolve(): "--out"} if options.out else {}
        for flag, file in (("--csv", options.csv), ("--visits", options.visits)):
            if file and (other := taken.setdefault(file.resolve(), flag)) != flag:
                raise InputError("bad_settings", f"{flag} would overwrite {file}, which is {other}")
        if options.visits and not tracked_ids(self.spec.queries):
            raise InputError("bad_query", "--visits needs objects to track: add --detect NAME")

    @property
    def has_clips(self) -> bool:
        return any(query.alert and query.alert.clip for query in self.spec.queries)


def make_plan(source: object, queries: object, config: Any, keywords: Mapping[str, Any]) -> Plan:
    """Raises InputError."""
    own, stream, flags = _sorted(keywords)
    if isinstance(source, cv2.VideoCapture):
        own = _options_of(source) | own
        source = _captured(source)
    options = validate(Options, own, "bad_settings")
    settings = config if isinstance(config, Settings) else load_settings(config and Path(config), **flags)
    stream["queries"] = _written(queries)
    frames: Iterable[Any] | AsyncIterable[Any] = ()
    if isinstance(source, str | os.PathLike):
        stream["source"] = os.fspath(source)
    elif is_one_frame(source):
        frames = [source]
    elif isinstance(source, Iterable | AsyncIterable):
        frames = source
    else:
        kinds = f"a path, a URL, '{CAMERA_PREFIX}0' or an iterable of frames"
        raise InputError("bad_source", f"a source is {kinds}, not {type(source).__name__}")
    spec = parse_stream(stream, settings, from_file=True)
    if options.visits and not tracked_ids(spec.queries):
        tracked = [
            query.model_copy(update={"track": True})
            if (query.kind, query.track) == ("detect", None)
            else query
            for query in spec.queries
        ]
        spec = spec.model_copy(update={"queries": tracked})
    return Plan(settings, spec, options, frames)


def _options_of(capture: cv2.VideoCapture) -> dict[str, Any]:
    """Returns the options that give a capture's frames their true colours and times."""
    if not capture.isOpened():
        raise InputError("bad_source", "the VideoCapture is not open: check its file or its camera")
    is_camera = capture.get(cv2.CAP_PROP_FRAME_COUNT) <= 0
    return {"bgr": True, "live": is_camera, "fps": max(capture.get(cv2.CAP_PROP_FPS), 0)}


def _captured(capture: cv2.VideoCapture) -> Iterator[object]:
    while (frame := capture.read()[1]) is not None:
        yield frame


def _sorted(keywords: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the keywords that are options, those that are a stream's fields, and the settings."""
    homes = [Options.model_fields, StreamSpec.model_fields, Settings.model_fields]
    groups: list[dict[str, Any]] = [{} for _ in homes]
    for name, value in keywords.items():
        group = next((group for group, home in zip(groups, homes, strict=True) if name in home), None)
        if group is None:
            known = [each for home in homes for each in home]
            raise InputError("bad_settings", f"unknown keyword {name!r}; {suggest(name, known)}")
        refuse_surrogates({name: value}, "bad_settings")
        group[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return groups


def _written(queries: object) -> object:
    """Returns the queries as a stream's list."""
    if queries is None:
        return [{"kind": "caption"}]
    if isinstance(queries, str | os.PathLike):
        if not (written := load_queries(Path(queries))):
            raise InputError("bad_query", f"{queries} holds no queries")
        return written
    if not isinstance(queries, Iterable):
        return queries  # the stream's own check refuses it
    listed = [queries] if isinstance(queries, Mapping) else queries
    if not (written := [dict(query) if isinstance(query, Mapping) else query for query in listed]):
        raise InputError("bad_query", "the list of queries is empty")
    refuse_surrogates({"queries": written}, "bad_query")
    return written
