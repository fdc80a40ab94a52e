"""Reads alerts' clips."""

import io

import av

from stream_service.sources.video import upright_pixels


def played(mp4):
    """Returns the time and the upright pixels of each frame, after checking that any phone could play it."""
    assert 0 < mp4.index(b"moov") < mp4.index(b"mdat")
    with av.open(io.BytesIO(mp4)) as container:
        (stream,) = container.streams
        stream.codec_context.options = {"err_detect": "explode"}
        frames = list(container.decode(stream))
        assert (stream.name, stream.codec_tag, stream.format.name) == ("h264", "avc1", "yuv420p")
        assert stream.frames == len(frames)
        assert frames[-1].time < container.duration / av.time_base < frames[-1].time + 1.1
    times = [frame.time for frame in frames]
    assert times[0] == 0 and times == sorted(set(times))
    return [(frame.time, upright_pixels(frame, None)) for frame in frames]


def levels(mp4):
    return [float(pixels.mean()) for _, pixels in played(mp4)]


def is_copy(mp4):
    """Whether it has a source's own packets. Only the service's encoder is given this setting."""
    return b"vbv_maxrate=8000" not in mp4
