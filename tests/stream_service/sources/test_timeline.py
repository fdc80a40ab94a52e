import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest

from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.reader import follow
from stream_service.sources.timeline import Timeline
from tests.support.pictures import flat, write_clip


def times(path):
    frames = follow(
        parse_source(str(path)), Limits(), threading.Event(), live=False, retry_first_connection=True
    )
    return [frame.pts for frame in frames]


def test_b_frames_keep_their_times_when_the_first_packet_has_no_stamp_as_over_rtsp():
    timeline = Timeline(
        SimpleNamespace(
            guessed_rate=Fraction(10),
            codec_context=SimpleNamespace(reorder_depth=1),
            container=SimpleNamespace(format=SimpleNamespace(flags=0)),
        )
    )

    def add(pts):
        timeline.add(SimpleNamespace(pts=pts, time_base=Fraction(1, 10), is_keyframe=pts is None))

    add(None)
    seconds = []
    for shown, pts in enumerate([4, 1, 2, 3, 8, 5, 6, 7, 12]):
        add(pts)
        seconds.append(timeline.seconds(Fraction(shown, 10) if shown else None))
    assert seconds == pytest.approx([number / 10 for number in range(9)])


@pytest.mark.parametrize("starts", [(900, 20, 4000), (0, 20, 50), (95_000, 0, 0), (4000, 900, 20)])
@pytest.mark.parametrize("b_frames", [0, 2])
def test_joined_transport_streams_play_on_from_each_other(tmp_path, starts, b_frames):
    pictures = [flat(10 * level) for level in range(20)]
    parts = [
        write_clip(tmp_path / "part.ts", pictures, first_pts=10 * start, max_b_frames=b_frames).read_bytes()
        for start in starts
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert times(tmp_path / "joined.ts") == pytest.approx([number / 10 for number in range(60)])


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("gap.mp4", [0, 1, 600, 601]), ("outage.ts", [0, 1, 9, 10]), ("time lapse.ts", [0, 30, 60, 90])],
)
def test_true_gaps_stay(tmp_path, name, seconds):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream("libx264", Fraction(1, seconds[1]), width=64, height=48, max_b_frames=0)
        stream.codec_context.time_base = Fraction(1)
        for pts in seconds:
            frame = av.VideoFrame.from_ndarray(flat(100, 48, 64), format="rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert times(tmp_path / name) == pytest.approx(seconds)
