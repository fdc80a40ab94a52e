"""A service that speaks just enough of the API for a soak, and misbehaves as it is told."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed


@dataclass
class Conduct:
    """How the service misbehaves. Each function takes a frame's number."""

    delay_s: callable = lambda _: 0
    answers: callable = lambda frame: [frame]  # the frames that it claims to answer
    ignores: str = "nothing"  # the query, or the end of the name of the stream, that it never answers
    reused: bool = False
    stalls_at: int | None = None  # for 2 s; then it skips to the newest frame, as the real one does
    closes_at: int | None = None
    leak_mb_s: float = 0
    capacity: int = 256  # with more streams, it answers every second frame
    metrics: bool = True


@asynccontextmanager
async def misbehaving(conduct):
    started, sockets = time.monotonic(), set()

    def http(connection, request):
        seconds = time.monotonic() - started
        if request.path == "/metrics":
            resident, busy = 1e8 + 1e6 * conduct.leak_mb_s * seconds, len(sockets) / conduct.capacity
            return connection.respond(
                200 if conduct.metrics else 404,
                f'process_resident_memory_bytes{{process="service"}} {resident}\n'
                f'vlmstream_device_busy_seconds_total{{model="engine"}} {seconds * busy}\n',
            )
        return None if request.path.endswith("/ws") else connection.respond(200, '{"model": "<b>m</b>"}')

    async def answer(socket, frame, query):
        await asyncio.sleep(conduct.delay_s(frame))
        latency = dict.fromkeys(
            ["total", "queue", "preprocess", "prefill", "decode"], 1.0
        )  # always flattering
        event = {"type": "result", "query": query, "reused": conduct.reused, "latency_ms": latency}
        work = {"patches": 0, "tokens": frame % 4}  # one in four is free
        for claimed in conduct.answers(frame):
            await socket.send(json.dumps(event | {"frame": claimed, "value": False, "work": work}))

    async def stream(socket):
        queries = [query["id"] for query in json.loads(await socket.recv())["queries"]]
        is_ignored, resumes_at = socket.request.path.endswith(f"{conduct.ignores}/ws"), 0
        async with asyncio.TaskGroup() as group:
            for frame in count():
                await socket.recv()
                if frame == conduct.closes_at:
                    await socket.close()
                if frame == conduct.stalls_at:
                    resumes_at = time.monotonic() + 2
                is_overloaded = len(sockets) > conduct.capacity and frame % 2
                if not (is_ignored or is_overloaded or time.monotonic() < resumes_at):
                    for query in set(queries) - {conduct.ignores}:
                        group.create_task(answer(socket, frame, query))

    async def counted(socket):
        sockets.add(socket)
        try:
            await stream(socket)
        except* ConnectionClosed:
            sockets.remove(socket)

    async with serve(counted, "127.0.0.1", 0, process_request=http) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
