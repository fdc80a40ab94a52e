"""Decodes pieces, and gives each frame a sound time whatever its stamps are."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from statistics import median
from typing import Any, NamedTuple, cast

import av

from engine.request import Pixels
from stream_service.limits import Limits
from stream_service.sources.footage import PacketRun, Piece
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import encoded_image
from stream_service.sources.video import decoder_options, upright_pixels

_MOST_DRIFT_S = 2.0  # of stamps against our clock, within one clip
_LEAST_STEP_S = 0.001


class Shown(NamedTuple):
    """A frame of a clip. Reading its image may raise InputError."""

    moment: float
    image: LocalImage


def decoder_for(codec: str, extradata: bytes | None, limits: Limits) -> av.VideoCodecContext:
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
    decoder.extradata, decoder.options, decoder.thread_count = extradata, decoder_options(limits), 1
    return decoder


def stamp_offset(packets: Sequence[Piece]) -> float | None:
    """Returns what turns a run's stamps into moments, or None if they are missing, repeat, jump or drift."""
    stamps = sorted(packet.stamp for packet in packets if packet.stamp is not None)
    if len(stamps) < len(packets) or any(later - stamp < _LEAST_STEP_S for stamp, later in pairwise(stamps)):
        return None
    delays = [packet.moment - stamp for packet, stamp in zip(packets, stamps, strict=True)]
    return min(delays) if max(delays) - min(delays) < _MOST_DRIFT_S else None


def frames_of(pieces: Sequence[Piece], limits: Limits) -> Iterator[Shown]:
    """Yields the frames that can be decoded, in the order of showing."""
    for run, alike in groupby(pieces, lambda piece: piece.run):
        if run:
            yield from _decoded(run, list(alike), limits)
        else:
            for piece in alike:
                yield Shown(piece.moment, LocalImage(partial(_jpeg_pixels, piece.data, limits)))


def _jpeg_pixels(jpeg: bytes, limits: Limits) -> Pixels:
    return encoded_image(jpeg, limits).pixels()


def _decoded(run: PacketRun, packets: list[Piece], limits: Limits) -> Iterator[Shown]:
    """Yields a run's frames. The nth gets the nth time, since stamps may be in the order of decoding."""
    offset = stamp_offset(packets)
    moments = sorted(each.moment if offset is None else (each.stamp or 0) + offset for each in packets)
    step = median([later - moment for moment, later in pairwise(moments)] or [0.0])
    decoder, untaken = decoder_for(run.codec, run.extradata, limits), deque[float]()

    def decode(packet: "av.Packet[Any] | None") -> Iterator[Shown]:
        frames = []
        with suppress(av.FFmpegError):
            frames = decoder.decode(packet)
        while len(untaken) > len(frames) + (decoder.reorder_depth if packet else 0):
            untaken.popleft()  # the decoder holds no more, so that packet gave no frame
        aspect = run.aspect or decoder.sample_aspect_ratio
        lead = decoder.reorder_depth * step  # a packet has the moment of the earlier frame that it set free
        for frame in frames[: len(untaken)]:
            yield Shown(untaken.popleft() + lead, LocalImage(partial(upright_pixels, frame, aspect)))

    for piece, moment in zip(packets, moments, strict=True):
        untaken.append(moment)
        yield from decode(av.Packet(piece.data))
    yield from decode(None)
