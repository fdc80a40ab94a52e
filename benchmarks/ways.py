"""The ways in. Each shows a case's frames to one checkout, and returns a `Run`."""

import asyncio
import base64
import json
import pickle
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from benchmarks.checkout import memory_samples
from stream_service.soak.footage import RTP_CLOCK, Footage
from stream_service.soak.rtsp import Cameras
from stream_service.soak.senders import Channel, socket_sender
from stream_service.soak.service import accepted
from stream_service.soak.webrtc import peer_sender
from stream_service.tasks import first_to_end, wait_at_most

_PATIENCE_S = 300  # for one answer
_CODEC_S = 2.0  # after this long without an answer, a decoder is taken to be waiting for the next frame


class Answer(NamedTuple):
    """All that one frame was asked."""

    frame: int
    ms: float
    patches: int | None  # that were encoded, if the model says


class Run(NamedTuple):
    answers: list  # in order, from the cold frame on
    resident: list  # samples, in bytes


class Ways:
    """Runs cases. Each checkout's server, and mediamtx, start when first needed and last until `cleanup`."""

    def __init__(self, cleanup):
        self._cleanup, self._servers, self._cameras = cleanup, {}, None

    async def run(self, checkout, case, frames):
        if case.way == "watch":
            return _through_watch(checkout, case, frames)
        if case.way == "library":
            return await _through_library(checkout, case, frames)
        if checkout not in self._servers:
            self._servers[checkout] = await self._cleanup.enter_async_context(checkout.serve())
        process, service = self._servers[checkout]
        # This loads the detector and compiles schemas, which would take up the start of a live clip.
        for query in case.queries if case.locates or case.kind == "json" else ():
            await _call(service, "none", query, [_data_url(frames.jpegs[0])])
        with memory_samples(process) as resident:
            if case.way == "calls":
                return Run(await _through_calls(service, case, frames), resident)
            return Run(await _through_stream(service, self._opener(case.way), case, frames), resident)

    def _opener(self, way):
        if way == "rtsp":
            self._cameras = self._cameras or Cameras(self._cleanup)
            return self._cameras.sender
        return socket_sender if way == "ws" else peer_sender


def _by_frame(results):
    """Returns an answer for each frame of these result events. It took as long as its slowest query."""
    grouped = defaultdict(list)
    for result in results:
        grouped[result["frame"]].append(result)
    return [
        Answer(
            frame,
            max(result["latency_ms"]["total"] for result in group),
            max((result["work"]["patches"] for result in group if result["work"]), default=None),
        )
        for frame, group in sorted(grouped.items())
    ]


def _through_watch(checkout, case, frames):
    flags = ["--live"] if case.is_live else ["--fps", "0"]
    with (
        checkout.watch(frames.file, case.queries, *flags) as (process, events),
        memory_samples(process) as rss,
    ):
        results = (event for event in events if event["type"] == "result")
        return Run(_by_frame(takewhile(lambda result: result["frame"] < frames.count, results)), rss)


@dataclass(frozen=True)
class _Unpaced(Footage):
    """Footage that is stamped as it is sent. At its own rate it would seem to be ever further behind."""

    start: float = field(default_factory=time.monotonic)

    def packet(self, stream, index):
        packet = super().packet(stream, index)
        packet.pts = packet.dts = round((time.monotonic() - self.start) * RTP_CLOCK)
        return packet


async def _through_stream(service, open_sender, case, frames):
    """Sends a stream its frames. Only a WebSocket is timed by the sender, since a codec holds frames back."""
    is_socket, stream = case.way == "ws", uuid.uuid4().hex
    encoded = frames.jpegs if is_socket else frames.packets
    footage = (Footage if case.is_live else _Unpaced)(encoded, frames.size, float(frames.fps))
    results, sent_at, answered = [], {}, asyncio.Event()

    async def read():
        async for message in socket:
            event, now = json.loads(message), time.monotonic()
            if event["type"] == "error":
                raise RuntimeError(event["message"])
            if event["type"] == "result":
                if is_socket:
                    event["latency_ms"]["total"] = (now - sent_at[event["frame"]]) * 1e3
                results.append(event)
                if len(results) % len(case.queries) == 0:
                    answered.set()

    async def send():
        start = time.monotonic()
        for index in range(frames.count):
            if case.is_live:
                await asyncio.sleep(start + index / footage.fps - time.monotonic())
            answered.clear()
            sent_at[index] = time.monotonic()
            await sender.send(index)
            has_answer = index > 0 or any(query.get("frames", 1) == 1 for query in case.queries)
            if has_answer and not case.is_live:  # a window waits for its second frame
                await wait_at_most(_PATIENCE_S if is_socket or results else _CODEC_S, answered.wait())
        with suppress(TimeoutError):
            while not (results and results[-1]["frame"] == index and answered.is_set()):
                answered.clear()
                async with asyncio.timeout(_CODEC_S):
                    await answered.wait()

    async with (
        service.socket(stream) as socket,
        open_sender(Channel(service, socket, stream, 0, footage, case.queries)) as sender,
    ):
        await first_to_end(read(), send())
    return _by_frame(results)


async def _one_at_a_time(case, frames, ask):
    """Returns the answers of a program that waits for each. Live, it always takes the newest frame.

    `ask` takes a frame's number, and returns the milliseconds and the patches.
    """
    answers, index, start = [], 0, time.monotonic()
    while index < frames.count:
        waited_s = 0
        if case.is_live:
            await asyncio.sleep(start + index / frames.fps - time.monotonic())
            now = time.monotonic() - start
            index = min(max(index, int(now * frames.fps)), frames.count - 1)
            waited_s = now - index / frames.fps
        ms, patches = await ask(index)
        answers.append(Answer(index, ms + waited_s * 1e3, patches))
        index += 1
    return answers


async def _through_library(checkout, case, frames):
    async def ask(index):
        pickle.dump(frames.pixels(index), process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    arguments = [case.kind, json.dumps(case.queries)]
    program = Path(__file__).with_name("library.py")
    with checkout.python(program, *arguments) as process, memory_samples(process) as resident:
        pickle.load(process.stdout)  # the model has loaded
        return Run(await _one_at_a_time(case, frames, ask), resident)


async def _through_calls(service, case, frames):
    urls, session, shown = list(map(_data_url, frames.jpegs)), uuid.uuid4().hex, []
    counted = await service.sample()

    async def ask(index):
        nonlocal counted
        shown.append(urls[index])
        started = time.monotonic()
        await asyncio.gather(*(_call(service, session, query, shown) for query in case.queries))
        ms, before, counted = (time.monotonic() - started) * 1e3, counted, await service.sample()
        seen, encoded = (
            counted.since(before, f"vlmstream_patches{n}_total").total() for n in ("", "_encoded")
        )
        return ms, encoded if seen else None

    return await _one_at_a_time(case, frames, ask)


def _data_url(jpeg):
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


async def _call(service, session, query, urls):
    """Makes the call that is nearest to a query, about the last of the images."""
    kind, route = query["kind"], query["kind"]
    if kind == "caption":
        body = {"image_url": urls[-1], "length": "short", "settings": {"max_tokens": 32}}
    elif kind in ("detect", "point"):
        body = {"image_url": urls[-1], "object": query["prompt"]}
    else:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls[-query.get("frames", 1) :]]
        messages = [{"role": "user", "content": [*images, {"type": "text", "text": query["prompt"]}]}]
        route, most = "chat/completions", 1 if kind == "yes_no" else query.get("max_tokens", 256)
        body = {"messages": messages, "max_tokens": most}
        if schema := {"enum": query["choices"]} if kind == "choice" else query.get("schema"):
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    accepted(await service.http.post(f"/v1/{route}", json=body, headers={"X-Session": session}))
