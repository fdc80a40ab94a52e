"""One question about a stream's present frame. It is worded and taught as a query, and runs as a call."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch, to_value, whole_answer
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.sources.views import Crop, JpegView, TileView
from stream_service.streams import events
from stream_service.streams.previews import offline_if_lost, present_frame
from stream_service.streams.stream import Stream
from stream_service.teaching.lesson import TaughtClassifier

SHOWN = JpegView(longest_side=1280, quality=85)  # enough for an agent's model, which pays for each pixel
_NEXT_FRAME_S = 1.0
_STANDING_FIELDS = ("alert", "track", "line", "each", "when", "frames", "max_fps")
_TAUGHT_FIELDS = ("kind", "prompt", "choices", "crop", "model", "each")


class Answer(NamedTuple):
    result: ResultEvent
    serial: int  # of its frame
    jpeg: bytes | None  # its frame, if that was wanted and the answer is yes


async def next_frame(stream: Stream, serial: int) -> None:
    """Waits for a frame after this one, but not for long."""
    with suppress(TimeoutError), stream.watch() as changed:
        async with asyncio.timeout(_NEXT_FRAME_S):
            while stream.newest and stream.newest.serial == serial:
                changed.clear()
                await changed.wait()


async def answer(
    call: Call,
    stream: Stream,
    query: Query,
    model: str,
    classifiers: Iterable[TaughtClassifier],
    limits: Limits,
    *,
    wants_jpeg: bool,
) -> Answer:
    """Asks `model`. If one of the stream's taught queries asks the same, it answers. Raises InputError."""
    if field := next((field for field in _STANDING_FIELDS if getattr(query, field)), None):
        raise InputError("bad_query", f"{field}: only a standing query takes this", param=field)
    present_frame(stream)  # an offline stream loads no model
    info, branch = await call.model_info(model), to_branch(query, limits)
    if taught := next((each for each in classifiers if _asks_the_same(each.query, query)), None):
        await taught.settled()
        branch = replace(branch, features=taught.classifier is not None)
    if not branch.features:
        check_wording(query, info)
    started, received = time.monotonic(), present_frame(stream)
    image = received.frame.image.keep()
    with offline_if_lost(stream):
        tile = await image.tile(TileView(info.tiling, query.crop or Crop()))
        preprocess_ms = (time.monotonic() - started) * 1e3
        await call.ask([tile], branch, model, session=f"{received.scene} {query.written}")
        output = await whole_answer(call.next_event)
        value, work = to_value(query, output), events.work(output) if info.counts_work else None
        result = events.result(
            stream.id, query, received.frame, output, value, preprocess_ms, [], reused=False, work=work
        )
        result["model"] = model
        if taught:
            taught.apply(result, output)
        jpeg = await image.jpeg(SHOWN) if wants_jpeg and result["value"] else None
    return Answer(result, received.serial, jpeg)


def _asks_the_same(taught: Query, query: Query) -> bool:
    return all(getattr(taught, field) == getattr(query, field) for field in _TAUGHT_FIELDS)
