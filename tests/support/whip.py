"""aiortc as a WHIP client, in a thread of its own."""

import asyncio
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

import av
from aiortc import (
    AudioStreamTrack,
    RTCConfiguration,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
    VideoStreamTrack,
)

from stream_service.sources.webrtc import listen_on

SDP = {"Content-Type": "application/sdp"}


class Camera(VideoStreamTrack):
    """Set `picture` to change what it shows, or to None to stall it."""

    def __init__(self, picture):
        super().__init__()
        self.picture = picture

    async def recv(self):
        while True:
            pts, time_base = await self.next_timestamp()
            if (picture := self.picture) is not None:
                frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                frame.pts, frame.time_base = pts, time_base
                return frame


class FastMicrophone(AudioStreamTrack):
    """Sends silence several times faster than it plays."""

    seconds = 0.0

    async def recv(self):
        await asyncio.sleep(0.01)
        packet = av.Packet(b"\x19")  # Opus: two empty frames of 60 ms
        packet.pts, packet.time_base = round(self.seconds * 48_000), Fraction(1, 48_000)
        self.seconds += 0.12
        return packet


@dataclass
class Client:
    camera: Camera
    microphone: FastMicrophone
    peer: RTCPeerConnection
    run: callable

    @property
    def offer(self):
        return self.peer.localDescription.sdp

    def publish(self, server, stream):
        """Returns the session's address."""
        response = server.http.post(f"/v1/streams/{stream}/whip", content=self.offer, headers=SDP)
        assert (response.status_code, response.headers["Content-Type"]) == (201, SDP["Content-Type"])
        self.run(self.peer.setRemoteDescription(RTCSessionDescription(response.text, "answer")))
        return response.headers["Location"]


@contextmanager
def whip_client(picture, *, codec="VP8", audio=False, host="127.0.0.1"):
    async def prepare():
        peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        if audio:
            peer.addTransceiver(microphone, "sendonly")
        codecs = RTCRtpSender.getCapabilities("video").codecs
        wanted = [each for each in codecs if each.mimeType == f"video/{codec}"]
        peer.addTransceiver(camera, "sendonly").setCodecPreferences(wanted)
        await peer.setLocalDescription(await peer.createOffer())
        return peer

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    listen_on(host)
    loop, camera, microphone = asyncio.new_event_loop(), Camera(picture), FastMicrophone()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    peer = run(prepare())
    try:
        yield Client(camera, microphone, peer, run)
    finally:
        camera.stop()
        run(peer.close())
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
