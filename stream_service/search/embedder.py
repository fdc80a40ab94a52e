"""The search model, as the service and `vlmstream find` use it: embeddings, and scores between them."""

import re
from contextlib import closing
from typing import NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from engine import Branch, Result
from engine.config import SearchInfo
from engine.process.parent import ModelProcess
from stream_service.errors import InputError
from stream_service.scheduling.calls import Call, CallQueue
from stream_service.scheduling.lane import Lane
from stream_service.settings.model import Settings
from stream_service.sources.frame import LocalImage

Vector = NDArray[np.float32]

CUT_OFF = 0.001  # the lowest score that is a match
MAX_TEXT_CHARS = 500
_AROUND = " .?!\"'\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb"  # with typographic quotes


def search_text(typed: str) -> str:
    """Returns what someone typed on one line. Raises InputError."""
    text = " ".join(typed.split())
    if not text.strip(_AROUND):
        raise InputError("bad_query", "say what to look for, such as: a man in a black jacket", param="text")
    if len(text) > MAX_TEXT_CHARS:
        message = f"the text has {len(text):,} characters, and a search takes at most {MAX_TEXT_CHARS}"
        raise InputError("limit_exceeded", message, param="text")
    return text


def caption(typed: str) -> str:
    """Returns what the model reads for a search. As a caption, it tells present things from absent better."""
    thing = re.sub(r"^(an? )?(photo|picture|image) of ", "", search_text(typed).lower().strip(_AROUND))
    return f"a photo of {thing}."


class Embedder:
    """Has the search model's process and its lane. The model is loaded when it is first needed.

    `run` must be running meanwhile. The other methods raise InputError.
    """

    def __init__(self, settings: Settings) -> None:
        self.process = ModelProcess[SearchInfo](settings.search, hang_s=settings.hang_s, on_demand=True)
        self.last_s = 0.0  # the device time of the last embedding
        self._calls = CallQueue(Lane(self.process, lambda: None, "search"), lambda _: None)

    async def run(self) -> NoReturn:
        await self.process.run()

    async def loaded(self) -> SearchInfo:
        """Waits until the model is ready, and downloads it if need be."""
        return cast(SearchInfo, await self._calls.lane.loaded())

    async def embed_image(self, image: LocalImage) -> Vector:
        return await self._embed([image], "")

    async def embed_text(self, typed: str) -> Vector:
        return await self._embed([], caption(typed))

    async def _embed(self, images: list[LocalImage], text: str) -> Vector:
        with closing(Call(lambda *_: self._calls)) as call:
            await call.ask(images, Branch(text))
            result = cast(Result, await call.next_event())
        self.last_s = result.timing.device_ms / 1e3
        return cast(Vector, result.embedding)


def scores(dots: Vector, info: SearchInfo) -> Vector:
    """Turns the dot products of pictures' embeddings with a text's into scores, from 0 to 1."""
    return np.asarray(np.exp(-np.logaddexp(0, -(info.scale * dots + info.bias))), np.float32)
