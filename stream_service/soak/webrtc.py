"""A stream as a WebRTC peer, by WHIP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import av
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCRtpSender, RTCSessionDescription

from stream_service.soak.footage import RTP_CLOCK
from stream_service.soak.senders import Channel, FrameSender
from stream_service.soak.service import accepted
from stream_service.sources.webrtc import listen_on


class _Camera(MediaStreamTrack, FrameSender):
    kind = "video"

    def __init__(self, channel: Channel, peer: RTCPeerConnection) -> None:
        MediaStreamTrack.__init__(self)
        FrameSender.__init__(self, channel)
        self.is_wanted = asyncio.Event()
        self._unsent: asyncio.Queue[int] = asyncio.Queue()
        self._first_stamp: int | None = None
        self._newest = 0
        transceiver = peer.addTransceiver(self, "sendonly")
        codecs = RTCRtpSender.getCapabilities("video").codecs
        transceiver.setCodecPreferences([c for c in codecs if c.mimeType in ("video/H264", "video/rtx")])
        self._sender: Any = transceiver.sender

    async def recv(self) -> "av.Packet[Any]":
        if self.is_wanted.is_set() and self._first_stamp is None:  # frame 0 was sent, with a random stamp
            self._first_stamp = self._sender._RTCRtpSender__rtp_timestamp
        self.is_wanted.set()
        return self._channel.footage.packet(self._channel.number, await self._unsent.get())

    async def send(self, index: int) -> None:
        self._unsent.put_nowait(index)
        self._newest = index

    def frame_of(self, result: dict[str, Any]) -> int:
        """Returns the frame's index, counted back from the newest, since stamps wrap after 13 hours."""
        ticks = RTP_CLOCK / self._channel.footage.fps
        behind = ((self._first_stamp or 0) + round(self._newest * ticks) - result["rtp_timestamp"]) % 2**32
        return self._newest - round(float(behind) / ticks)


@asynccontextmanager
async def peer_sender(channel: Channel) -> AsyncIterator[FrameSender]:
    listen_on(channel.our_address)
    peer, http = RTCPeerConnection(RTCConfiguration(iceServers=[])), channel.service.http
    camera, session = _Camera(channel, peer), None
    try:
        await channel.set_queries()
        await peer.setLocalDescription(await peer.createOffer())
        offer, headers = peer.localDescription.sdp, {"Content-Type": "application/sdp"}
        reply = accepted(
            await http.post(f"/v1/streams/{channel.stream}/whip", content=offer, headers=headers)
        )
        session = reply.url.join(reply.headers["Location"])
        await peer.setRemoteDescription(RTCSessionDescription(reply.text, "answer"))
        await camera.is_wanted.wait()
        yield camera
    finally:
        await peer.close()
        if session:
            await channel.service.delete(session)
