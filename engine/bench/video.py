"""Times consecutive frames of one stream, with patch reuse and drafts."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mean

import cv2
import numpy as np

from engine.bench.report import VideoRun
from engine.config import LoadError
from engine.events import Result
from engine.request import Branch, Picture, Pixels, Request
from engine.runners.engine import Engine

FORCED_ACCEPTANCE = 0.85


def read_clip(path: Path | None, frames: int) -> list[Pixels]:
    """Returns a video's first frames. Without a file, they show a square that crosses a fixed background."""
    clip = list(islice(_decode(path) if path else _made_up(), frames + 1))
    if len(clip) < 2:
        raise LoadError(f"{path} is not a video of two frames or more")
    return clip


def _decode(path: Path) -> Iterator[Pixels]:
    capture = cv2.VideoCapture(str(path)) if path.is_file() else None
    while capture and (frame := capture.read())[0]:
        yield np.asarray(cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB), np.uint8)


def _made_up() -> Iterator[Pixels]:
    background = np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    while True:
        for left in range(0, 640, 4):
            frame = background.copy()
            frame[150:278, left : left + 128] = 30
            yield frame


def cold_picture(engine: Engine, number: int, pixels: Pixels) -> Picture:
    """Returns the pixels as a stream's first picture, whose patches the engine then keeps."""
    return replace(engine.info.tiling.cut(pixels), stream=f"cold {number}")


def forget_cold(engine: Engine, count: int) -> None:
    """Drops the streams of `cold_picture`. Call it after each use, or the next would not be cold."""
    for number in range(count):
        engine.forget(f"cold {number}")


def time_video(engine: Engine, mode: str, pictures: list[Picture], branch: Branch) -> VideoRun:
    """Times a branch on each picture in turn. The first is cold, and is not counted."""
    drafts = None
    if engine.info.random_weights:  # their answers say nothing about how well a real draft does
        wrong_at = round(FORCED_ACCEPTANCE * (branch.max_tokens - 1))
        answers = [result.tokens for result, _ in _play(engine, pictures, branch, None)]
        drafts = [tuple(t ^ (index == wrong_at) for index, t in enumerate(answer)) for answer in answers]
    results, times = zip(*list(_play(engine, pictures, branch, drafts))[1:], strict=True)

    def total(counter: str) -> int:
        return sum(getattr(result.reuse, counter) for result in results)

    return VideoRun(
        mode=mode,
        tokens=branch.max_tokens,
        frames=len(times),
        mean_ms=mean(times),
        slowest_ms=max(times),
        patches_reused=1 - total("patches_encoded") / total("patches"),
        drafts_accepted=total("accepted") / total("drafted") if total("drafted") else None,
    )


def _play(
    engine: Engine, pictures: list[Picture], branch: Branch, drafts: list[tuple[int, ...]] | None
) -> Iterator[tuple[Result, float]]:
    engine.forget("bench")
    last: tuple[int, ...] = ()
    for index, picture in enumerate(pictures):
        request = Request(
            [replace(picture, stream="bench")], [replace(branch, draft=drafts[index] if drafts else last)]
        )
        started = time.perf_counter()
        (result,) = engine.generate(request)
        yield result, (time.perf_counter() - started) * 1e3
        last = result.tokens
