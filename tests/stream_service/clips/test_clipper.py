"""A node's clips, from the alert's beginning to the sink. The maker's process is left out where it can be."""

import asyncio
from types import SimpleNamespace

import pytest

from stream_service.clips import clipper as clipper_module
from stream_service.clips import maker
from stream_service.clips.clipper import Clipper
from stream_service.clips.maker import Maker
from stream_service.clips.ring import Cut
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.sources.footage import Piece
from stream_service.sources.frame import Frame
from stream_service.sources.images import encoded_image
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import LocalResult, Onset
from stream_service.streams.stream import Stream
from tests.support.alerts import alert
from tests.support.clips import levels
from tests.support.pictures import encode, flat
from tests.support.waiting import until

JPEG = encode(flat(90), "JPEG")
CLIP = {"clip": {"before_s": 2, "after_s": 3}}
LEFT, RIGHT = (((0, 0), (0.5, 0), (0, 1)),), (((1, 0), (0.5, 0), (1, 1)),)


class Sink:
    closing_s = 5.0

    def __init__(self):
        self.expected, self.stored = [], {}

    def expect(self, alert_id, within_s):
        self.expected.append(int(alert_id, 16))

    async def store(self, alert, mp4):
        self.stored[int(alert["id"], 16)] = mp4


@pytest.fixture
async def rig(monkeypatch):
    """A stream with a frame each second. In place of an MP4, the sink gets the moments of its frames."""

    async def moments(_, stream_id, cut, rotate, mask):
        return [piece.moment for piece in cut.pieces]

    def configure(rule, mask=()):
        queries = parse_stream(
            {"queries": [{"kind": "yes_no", "prompt": "?", "alert": rule}]}, Limits()
        ).queries
        stream.configure(StreamConfig(queries=tuple(queries), mask=mask))
        clipper.on_stream(stream)

    def play(first, last):
        for second in range(first, last + 1):
            stream.receive(Frame(index=second, image=encoded_image(JPEG, Limits()), received=second), None)

    def begin(number, moment, first_moment=None, *, announce=True):
        clipper.on_onset(Onset(stream, alert(number), stream.config.queries[0].alert, moment, first_moment))
        if announce:
            clipper.on_alert(alert(number))

    async def stored(*numbers):
        await until(lambda: sink.stored.keys() >= set(numbers))
        return [sink.stored[number] for number in numbers]

    monkeypatch.setattr(Maker, "make", moments)
    stream, sink = Stream("door"), Sink()
    clipper = Clipper(sink, Limits())
    configure(CLIP)
    yield SimpleNamespace(**locals())
    await clipper.aclose()


async def test_overlapping_alerts_and_a_late_answer(rig):
    rig.play(0, 30)
    rig.begin(1, 5)
    rig.begin(2, 29)
    rig.begin(3, 30)
    rig.play(31, 40)
    assert await rig.stored(1, 2, 3) == [list(range(3, 9)), list(range(27, 33)), list(range(28, 34))]


async def test_a_clip_outlasts_the_ring_while_its_alert_is_verified_and_a_rejected_one_is_not_made(rig):
    rig.play(0, 10)
    rig.begin(1, 10, announce=False)
    rig.clipper.on_unannounced(alert(1)["id"])
    assert await rig.stored(1) == [None]
    rig.play(11, 20)
    rig.begin(2, 20, first_moment=10, announce=False)
    rig.play(21, 200)
    await asyncio.sleep(0)
    rig.clipper.on_alert(alert(2))
    assert await rig.stored(2) == [list(range(8, 24))]


@pytest.mark.parametrize("ending", ["removal", "silence", "closing"])
async def test_a_stream_that_ends_in_mid_clip_gives_what_there_is(rig, monkeypatch, ending):
    if ending == "silence":
        monkeypatch.setattr(clipper_module, "_LATE_S", -3)
    rig.play(0, 11)
    rig.begin(1, 10)
    if ending == "removal":
        rig.stream.remove()
        rig.clipper.on_stream(rig.stream)
    elif ending == "closing":
        await rig.clipper.aclose()
    assert await rig.stored(1) == [[8, 9, 10, 11]]


async def test_only_a_stream_with_such_a_rule_is_tapped_and_a_begun_clip_is_finished_first(rig):
    rig.play(0, 10)
    rig.begin(1, 10)
    rig.configure({})
    rig.play(11, 20)
    assert await rig.stored(1) == [list(range(8, 14))]
    assert rig.stream.tap.receiver is None
    rig.configure(CLIP)
    assert rig.stream.tap.receiver


async def test_a_new_mask_drops_what_was_buffered_and_what_was_on_its_way(rig, monkeypatch):
    monkeypatch.setattr(clipper_module, "time", SimpleNamespace(monotonic=lambda: 11.5))
    rig.configure(CLIP, LEFT)
    rig.play(12, 12)
    rig.configure(CLIP, ())
    rig.play(11, 11)
    rig.play(13, 13)
    rig.begin(1, 13)
    rig.play(14, 20)
    assert await rig.stored(1) == [[13, 14, 15, 16]]


async def test_a_clip_that_is_being_made_is_made_again_under_both_masks(rig, monkeypatch):
    async def make(_, stream_id, cut, rotate, mask):
        rig.configure(CLIP, RIGHT)
        return mask

    monkeypatch.setattr(Maker, "make", make)
    rig.configure(CLIP, LEFT)
    rig.begin(1, 10)
    rig.clipper._rings[rig.stream].end_cuts()
    assert await rig.stored(1) == [LEFT + RIGHT]


async def test_unfinished_clips_are_bounded(rig, caplog):
    rig.play(0, 10)
    for number in range(40):
        rig.begin(number, 10)
    assert rig.sink.expected == list(range(32))
    assert "too many wait to be made" in caplog.text


async def test_the_makers_process_gives_a_clip_or_says_why_not(monkeypatch):
    make, pieces = Maker(Limits()).make, [Piece(JPEG, number / 10) for number in range(40)]
    assert levels(await make("door", Cut(1, 9, pieces), 0, ())) == pytest.approx([90] * 30, abs=3)
    monkeypatch.setattr(maker, "_main", print)  # which ends without a reply
    with pytest.raises(InputError, match="its process ended"):
        await make("door", Cut(1, 9, pieces), 0, ())


@pytest.mark.parametrize(("latency_s", "kept_from"), [(0, 278), (40, 238)])
async def test_a_ring_is_longer_where_answers_are_slow(rig, latency_s, kept_from):
    rig.play(0, 0)
    result = {
        "type": "result",
        "query": "q",
        "finish": "stop",
        "reused": False,
        "latency_ms": {"total": latency_s * 1e3},
    }
    rig.stream.publish_result(result, rig.stream.newest)
    rig.play(1, 300)
    rig.begin(1, 240)
    rig.begin(2, 279)
    assert min(moment for clip in await rig.stored(1, 2) for moment in clip) == kept_from


async def test_where_answers_are_far_apart_a_clip_starts_at_the_frame_answered_before(rig):
    (query,) = rig.stream.config.queries
    for first, last in [(0, 3), (4, 10), (11, 20)]:
        rig.play(first, last)
        rig.clipper.on_answer(LocalResult(rig.stream, query, rig.stream.newest, {}, None))
    rig.clipper.on_onset(Onset(rig.stream, alert(1, query=query.id), query.alert, 20))
    rig.clipper.on_alert(alert(1))
    rig.play(21, 30)
    assert await rig.stored(1) == [list(range(10, 24))]
