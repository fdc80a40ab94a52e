"""Makes an MP4 that browsers and phones play: H.264 in 8-bit 4:2:0, with its index at the front."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain, pairwise
from typing import Any

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image, ImageOps

from engine.request import Pixels
from stream_service.clips.decoding import decoder_for, frames_of, stamp_offset
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.footage import Piece
from stream_service.sources.mask import Mask
from stream_service.sources.views import rotate_pixels

_TICKS_A_SECOND = 90_000
_TICK = Fraction(1, _TICKS_A_SECOND)
_LONGEST_LEAD_S = 4.0  # a copy starts at a keyframe, and so up to this much early
_COPIED_PROFILES = ("Constrained Baseline", "Baseline", "Main", "High")
_MOST_COPIED_PIXELS = 4096 * 2304  # level 5.2, beyond which phones do not decode
_LONGEST_SIDE, _MOST_FPS = 1280, 30  # of an encoded clip
_X264 = {"preset": "veryfast", "crf": "23", "bf": "0", "g": "60", "maxrate": "8M", "bufsize": "8M"}
_INDEX_BYTES, _INDEX_BYTES_A_FRAME = 4096, 48
_LAST_FRAME_S = 0.1
_SPS, _PPS = 7, 8  # the types of the units that hold parameter sets

_Read = Callable[[Sequence[Piece], float], Iterator[tuple[float, Pixels]]]  # see `_images`


def make_mp4(pieces: Sequence[Piece], start: float, rotate: int, mask: Mask, limits: Limits) -> bytes:
    """Returns the video from the moment `start`, masked and then turned clockwise. Raises InputError."""
    with suppress(av.FFmpegError):
        if not mask and (mp4 := _copied(pieces, start, rotate, limits)):
            return mp4
    try:
        return _encoded(pieces, start, partial(_images, rotate=rotate, mask=mask, limits=limits))
    except av.FFmpegError as error:
        raise InputError("bad_frame", f"its video cannot be encoded: {error.strerror}") from None


def _open(file: io.BytesIO, frames: int) -> OutputContainer:
    """Opens an MP4 with room for its index at the front. `faststart` would need a file on the disk."""
    return av.open(file, "w", "mp4", {"moov_size": str(_INDEX_BYTES + _INDEX_BYTES_A_FRAME * frames)})


def _copied(pieces: Sequence[Piece], start: float, rotate: int, limits: Limits) -> bytes | None:
    """Returns the packets as they are in an MP4, or None unless that is sure to play."""
    if not (pieces and (run := pieces[0].run) and run.codec == "h264" and not run.aspect):
        return None
    is_one_run = all(piece.run == run for piece in pieces)
    if not is_one_run or pieces[0].moment < start - _LONGEST_LEAD_S or stamp_offset(pieces) is None:
        return None
    all_ticks = [round(((piece.stamp or 0) - (pieces[0].stamp or 0)) * _TICKS_A_SECOND) for piece in pieces]
    bodies = _to_annex_b([piece.data for piece in pieces], run.extradata)
    packets = []
    for piece, body, ticks in zip(pieces, bodies, all_ticks, strict=True):
        if ticks >= 0:  # a frame that is shown before the keyframe builds on the group before it
            packets.append(packet := av.Packet(body))
            packet.pts, packet.time_base, packet.is_keyframe = ticks, _TICK, piece.is_key
    if not _is_playable(packets, limits):
        return None
    shown = sorted(ticks for ticks in all_ticks if ticks >= 0)
    lead = max(due - (packet.pts or 0) for due, packet in zip(shown, packets, strict=True))
    last_step = shown[-1] - shown[-2] if len(shown) > 1 else round(_LAST_FRAME_S * _TICKS_A_SECOND)
    with (
        av.open(io.BytesIO(bodies[0]), "r", "h264") as template,
        _open(file := io.BytesIO(), len(packets)) as container,
    ):
        stream = container.add_stream_from_template(template.streams.video[0], opaque=True)
        stream.time_base = _TICK
        if rotate:
            stream.set_display_rotation(-rotate)
        for packet, (due, next_due) in zip(packets, pairwise([*shown, shown[-1] + last_step]), strict=True):
            packet.stream, packet.dts, packet.duration = stream, due - lead, next_due - due
            container.mux(packet)
    return file.getvalue()


def _to_annex_b(bodies: list[bytes], extradata: bytes | None) -> list[bytes]:
    """Returns H.264 in Annex B form, with its parameter sets in the first packet for the muxer."""
    if extradata and extradata[0] == 1:  # an avcC record, as MP4, Matroska and RTMP have
        packets = list(map(av.Packet, bodies))
        record = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(extradata))  # type: ignore[call-arg]
        record.update(extradata)
        packets[0].set_sidedata(record)
        convert = BitStreamFilterContext("h264_mp4toannexb", "h264").filter
        return [b"".join(map(bytes, convert(packet))) for packet in packets]
    # A camera's own parameter sets are newer than those of its session's description.
    has_own = {_SPS, _PPS} <= {unit[0] & 0x1F for unit in bodies[0].split(b"\0\0\1")[1:] if unit}
    return [bodies[0] if has_own else (extradata or b"") + bodies[0], *bodies[1:]]


def _is_playable(packets: list["av.Packet[Any]"], limits: Limits) -> bool:
    """Returns whether each packet gives a whole frame of one plain kind, in the stamps' order.

    A browser stops at the first packet that it cannot decode, so each is tried here.
    """
    decoder, sizes, stamps = decoder_for("h264", None, limits), set(), []
    decoder.options = decoder.options | {"err_detect": "explode", "skip_loop_filter": "all"}
    for frame in chain.from_iterable(map(decoder.decode, [*packets, None])):
        is_plain = frame.format.name in ("yuv420p", "yuvj420p") and decoder.profile in _COPIED_PROFILES
        if not is_plain or frame.is_corrupt or frame.interlaced_frame or frame.rotation:
            return False
        sizes.add((frame.width, frame.height))
        stamps.append(frame.pts)
    is_in_order = stamps == sorted(packet.pts or 0 for packet in packets)
    return is_in_order and len(sizes) == 1 and math.prod(sizes.pop()) <= _MOST_COPIED_PIXELS


def _encoded(pieces: Sequence[Piece], start: float, read: _Read) -> bytes:
    images = read(pieces, start)
    if not (first := next(images, None)):
        raise InputError("bad_frame", "no video from that time could be read")
    first_moment = first[0]
    height, width = max([first[1].shape[:2], *_sizes(pieces, start, read)], key=math.prod)
    with _open(file := io.BytesIO(), len(pieces)) as container:
        stream = _add_x264(container, width, height)
        for moment, pixels in chain([first], images):
            frame = _fitted(pixels, stream.width, stream.height, width / height)
            frame.pts, frame.time_base = round((moment - first_moment) * _TICKS_A_SECOND), _TICK
            _mux(container, stream.encode(frame))
        _mux(container, stream.encode())
    return file.getvalue()


def _images(
    pieces: Sequence[Piece], start: float, rotate: int, mask: Mask, limits: Limits
) -> Iterator[tuple[float, Pixels]]:
    """Yields the readable frames from `start` on, with their moments, at no more than about `_MOST_FPS`."""
    for moment, image in frames_of(pieces, limits):
        if moment >= start:
            try:
                pixels = image.pixels(mask=mask)
            except InputError:
                continue
            yield moment, rotate_pixels(pixels, rotate)
            start = moment + 0.75 / _MOST_FPS


def _sizes(pieces: Sequence[Piece], start: float, read: _Read) -> Iterator[tuple[int, ...]]:
    """Yields the height and width of a few keyframes, since a WebRTC sender changes its size as it goes."""
    keys = [piece for piece in pieces if piece.is_key and piece.moment >= start]
    for key in keys[:: -max(len(keys) // 4, 1)]:
        yield from (pixels.shape[:2] for _, pixels in read([key], -math.inf))


def _add_x264(container: OutputContainer, width: int, height: int) -> av.VideoStream:
    stream = container.add_stream("libx264", _MOST_FPS, options=_X264)
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    stream.width, stream.height = (max(2 * round(side * scale / 2), 2) for side in (width, height))
    encoder = stream.codec_context
    stream.pix_fmt, stream.time_base, encoder.time_base, encoder.thread_count = "yuv420p", _TICK, _TICK, 1
    encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
    encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    return stream


def _fitted(pixels: Pixels, width: int, height: int, shape: float) -> av.VideoFrame:
    """Returns the encoder's frame. Pixels of another `shape` than the clip's get black bars."""
    if abs(pixels.shape[1] / pixels.shape[0] / shape - 1) > 0.02:
        pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), (width, height)))
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
    return frame.reformat(
        width, height, "yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG, threads=1
    )


def _mux(container: OutputContainer, packets: list["av.Packet[Any]"]) -> None:
    for packet in packets:
        packet.duration = round(_LAST_FRAME_S * _TICKS_A_SECOND)  # any but the last lasts until the next
        container.mux(packet)
