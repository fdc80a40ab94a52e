from fractions import Fraction
from types import SimpleNamespace

import pytest

from stream_service.sources.timeline import Timeline


def test_b_frames_keep_their_times_when_the_first_packet_has_no_stamp_as_over_rtsp():
    timeline = Timeline(
        SimpleNamespace(guessed_rate=Fraction(10), codec_context=SimpleNamespace(reorder_depth=1))
    )

    def add(pts):
        timeline.add(SimpleNamespace(pts=pts, time_base=Fraction(1, 10), is_keyframe=pts is None))

    add(None)
    seconds = []
    for shown, pts in enumerate([4, 1, 2, 3, 8, 5, 6, 7, 12]):
        add(pts)
        seconds.append(timeline.seconds(Fraction(shown, 10) if shown else None))
    assert seconds == pytest.approx([number / 10 for number in range(9)])
