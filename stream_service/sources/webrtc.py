"""Receives a WebRTC sender's video through aiortc."""

import asyncio
import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import aioice.ice
import aiortc.codecs
import aiortc.rtcrtpreceiver
import av
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import MediaStreamError

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.frame import Frame
from stream_service.sources.video import decoder_options, video_image
from stream_service.tasks import Tasks, first_to_end

_RTP_CLOCK = 90_000
_MAX_UNDECODED_FRAMES = 150
_H264_PROFILES = ("4d001f", "64001f", "640c1f", "f4001f")  # Main, High, Constrained High, High 4:4:4
_NO_VIDEO = "no video arrived: check that UDP gets through, and that frames are within max_image_pixels"
_START_BITRATE = "x-google-start-bitrate=2500"  # kbit/s; without it Chromium sends 720p as 360p for good
# Resolving a .local name would ask the whole network. Such a peer is found when its own checks arrive.
_UNWANTED_LINES = re.compile(r"^a=(candidate:.* \S+\.local .*|end-of-candidates\s*?)$\n?", re.MULTILINE)
_interface_addresses = aioice.ice.get_host_addresses


def listen_on(host: str) -> None:
    """Makes WebRTC listen on this address. aioice has no setting for that, and leaves loopback out."""

    def addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
        if not ipaddress.ip_address(host).is_unspecified:
            return [host]
        return [*_interface_addresses(use_ipv4, use_ipv6 and ":" in host), "127.0.0.1"]

    aioice.ice.get_host_addresses = addresses


def _limit_decoders(limits: Limits) -> None:
    """Makes aiortc's video decoders refuse frames over `max_image_pixels`."""

    def get_decoder(codec: Any) -> Any:
        decoder: Any = aiortc.codecs.get_decoder(codec)
        if codec.name.lower() in ("h264", "vp8"):  # FFmpeg's own VP8, since libvpx allocates before any check
            decoder.codec = av.CodecContext.create(codec.name.lower(), "r")
            decoder.codec.options = decoder_options(limits)
        return decoder

    aiortc.rtcrtpreceiver.get_decoder = get_decoder  # type: ignore[attr-defined]


@cache
def _accept_h264_profiles() -> None:
    """Adds the profiles that encoders default to. aiortc lists only Baseline, but decodes them all."""
    codecs = aiortc.codecs.CODECS["video"]
    baseline = next(codec for codec in codecs if codec.name == "H264")
    for profile in _H264_PROFILES:  # an answer takes its payload types from the offer
        codecs.append(replace(baseline, parameters=baseline.parameters | {"profile-level-id": profile}))


async def receive(
    offer: str, limits: Limits, answer: Callable[[str], None], push: Callable[[Frame], None]
) -> str:
    """Answers the offer, pushes frames until the peer is gone, and returns why. Raises InputError."""
    _limit_decoders(limits)
    _accept_h264_profiles()
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))  # aiortc's default is a public STUN server
    closed, drains = asyncio.Event(), Tasks()

    @peer.on("connectionstatechange")
    def note_the_end() -> None:
        if peer.connectionState in ("failed", "closed"):
            closed.set()

    async def until_closed() -> str:
        await closed.wait()
        return "the sender left"

    try:
        video, *others = await _negotiate(peer, offer)
        answer(_with_start_bitrate(peer.localDescription.sdp))
        for receiver in others:
            drains.start(_drain(receiver.track))
        return await first_to_end(_read(video, limits, push), until_closed())
    finally:
        await peer.close()
        await drains.cancel()


async def _negotiate(peer: RTCPeerConnection, offer: str) -> list[Any]:
    """Sets the offer and the answer, and returns the receivers with a video track's first."""
    try:
        await peer.setRemoteDescription(RTCSessionDescription(_UNWANTED_LINES.sub("", offer), "offer"))
        receivers = sorted((r for r in peer.getReceivers() if r.track), key=lambda r: r.track.kind != "video")
        if not receivers or receivers[0].track.kind != "video":
            raise ValueError("it sends no video")
        await peer.setLocalDescription(await peer.createAnswer())
    except Exception as error:  # aiortc's parser fails on malformed text in whatever way it happens to
        message = (
            f"the offer cannot be used: {str(error)[:200] or 'it is not SDP'} (video must be VP8 or H.264)"
        )
        raise InputError("bad_offer", message) from None
    return receivers


def _with_start_bitrate(sdp: str) -> str:
    for payload in re.findall(r"^a=rtpmap:(\d+) (?:VP8|H264)/", sdp, re.MULTILINE):
        parameters = f"a=fmtp:{payload} "
        if parameters in sdp:
            sdp = sdp.replace(parameters, f"{parameters}{_START_BITRATE};")
        else:
            sdp = re.sub(rf"(a=rtpmap:{payload} .*\n)", rf"\1{parameters}{_START_BITRATE}\r\n", sdp)
    return sdp


async def _read(receiver: Any, limits: Limits, push: Callable[[Frame], None]) -> str:
    """Pushes the video's frames until they stop, and returns why."""
    undecoded, stamps = receiver._RTCRtpReceiver__decoder_queue, receiver._RTCRtpReceiver__timestamp_mapper
    index, last_pts = 0, 0
    while undecoded.qsize() < _MAX_UNDECODED_FRAMES:
        try:
            async with asyncio.timeout(limits.stall_s):
                frame: av.VideoFrame = await receiver.track.recv()
        except TimeoutError:
            return "the sender stopped sending" if index else _NO_VIDEO
        except MediaStreamError:
            return "the sender left"
        pts = frame.pts or 0
        lag_ms = undecoded.qsize() * max(pts - last_pts, 0) / _RTP_CLOCK * 1e3
        rtp_timestamp = (stamps._origin + pts) % 2**32  # aiortc counts from the sender's first
        image = video_image(frame, limits)
        push(
            Frame(index=index, image=image, pts=pts / _RTP_CLOCK, rtp_timestamp=rtp_timestamp, lag_ms=lag_ms)
        )
        index, last_pts = index + 1, pts
    return "its video comes faster than it can be decoded: lower its size or rate"


async def _drain(track: MediaStreamTrack) -> None:
    """Discards a track's frames, since those of an unread track would queue without bound."""
    with suppress(MediaStreamError):
        while True:
            await track.recv()
