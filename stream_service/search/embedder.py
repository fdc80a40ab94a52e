"""The search model, as the service and `vlmstream find` use it: embeddings, and scores between them."""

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

CUT_OFF = 0.0001  # the lowest score that is a match
MAX_TEXT_CHARS = 500


def search_text(typed: str) -> str:
    """Returns what someone typed as the model is to read it. Raises InputError."""
    text = " ".join(typed.split())
    if not text:
        raise InputError("bad_query", "say what to look for, such as: a man in a black jacket", param="text")
    if len(text) > MAX_TEXT_CHARS:
        message = f"the text has {len(text):,} characters, and a search takes at most {MAX_TEXT_CHARS}"
        raise InputError("limit_exceeded", message, param="text")
    return text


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
        return await self._embed([], search_text(typed))

    async def _embed(self, images: list[LocalImage], text: str) -> Vector:
        with closing(Call(lambda *_: self._calls)) as call:
            await call.ask(images, Branch(text))
            result = cast(Result, await call.next_event())
        self.last_s = result.timing.device_ms / 1e3
        return cast(Vector, result.embedding)


def scores(dots: Vector, info: SearchInfo) -> Vector:
    """Turns the dot products of pictures' embeddings with a text's into scores, from 0 to 1."""
    return np.asarray(np.exp(-np.logaddexp(0, -(info.scale * dots + info.bias))), np.float32)
