"""A stream as an RTSP camera: published to mediamtx, from which the service pulls it."""

import asyncio
import json
import re
import secrets
import shutil
import socket
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av

from stream_service.errors import InputError
from stream_service.soak.footage import RTP_CLOCK
from stream_service.soak.programs import running
from stream_service.soak.senders import Channel, FrameSender
from stream_service.soak.service import accepted


class _Publisher(FrameSender):
    """Publishes to mediamtx. Nothing is sent before the service reads, so both number the frames alike."""

    def __init__(self, channel: Channel, url: str) -> None:
        super().__init__(channel)
        self._container = av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"})
        width, height = channel.footage.size
        self._track = self._container.add_mux_stream("h264", width=width, height=height)
        self._track.time_base = Fraction(1, RTP_CLOCK)
        self._container.start_encoding()

    async def send(self, index: int) -> None:
        packet = self._channel.footage.packet(self._channel.number, index)
        packet.stream = self._track
        self._container.mux(packet)  # mediamtx takes it at once, whatever its reader does

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()


class Cameras:
    """Opens RTSP senders. The first one starts mediamtx, on the address that its socket uses."""

    def __init__(self, cleanup: AsyncExitStack) -> None:
        if not (program := shutil.which("mediamtx")):
            message = (
                "--transport rtsp needs the RTSP server mediamtx on PATH; conda-forge and its makers have it"
            )
            raise InputError("bad_settings", message)
        self._program, self._cleanup = program, cleanup
        self._url: str | None = None
        self._starting = asyncio.Lock()
        self._is_read: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    @asynccontextmanager
    async def sender(self, channel: Channel) -> AsyncIterator[FrameSender]:
        async with self._starting:
            self._url = self._url or await self._start(channel.our_address)
        url, route = f"{self._url}/{channel.stream}", f"/v1/streams/{channel.stream}"
        publisher = await asyncio.to_thread(_Publisher, channel, url)
        try:
            stream = {"source": url, "queries": channel.queries, "change_gate": False}
            accepted(await channel.service.http.put(route, json=stream))
            await self._is_read[channel.stream].wait()
            yield publisher
        finally:
            await channel.service.delete(route)
            publisher.close()

    async def _start(self, address: str) -> str:
        is_ipv6 = ":" in address
        with socket.create_server(
            (address, 0), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        ) as free:
            place = f"{f'[{address}]' if is_ipv6 else address}:{free.getsockname()[1]}"
        login = {"user": "soak", "pass": secrets.token_hex(16)}
        settings = {
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "rtspAddress": place,
            "rtspTransports": ["tcp"],
            "readTimeout": "1h",  # a publisher is silent until the service has connected
            "authInternalUsers": [
                login | {"ips": [address], "permissions": [{"action": "publish"}]},
                login | {"permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vlmstream-soak-"))
        (file := Path(folder, "mediamtx.yml")).write_text(json.dumps(settings))
        await self._cleanup.enter_async_context(
            running([self._program, str(file)], r"\[RTSP\]", self._on_log_line)
        )
        return f"rtsp://{login['user']}:{login['pass']}@{place}"

    def _on_log_line(self, line: str) -> None:
        if found := re.search(r"is reading from path '([\w-]+)'", line):
            self._is_read[found[1]].set()
