"""What a node had kept of a stream before its mask changed."""

from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_edit, parse_stream
from stream_service.streams.edits import edited
from tests.support.hand_driven import INFO, HandDrivenEngine, ask, frame, heard, node_over, prepared
from tests.support.marked import MARKED, MASK, has_trace


async def test_no_earlier_frame_is_answered_or_shown_in_a_window():
    engine = HandDrivenEngine(INFO)
    engine.room, streams = 9, node_over(engine).streams
    spec = parse_stream({"queries": [ask("now"), ask("lately", frames=2, span_s=1)]}, Limits())
    streams.put("door", spec)
    with streams.connect("door") as connection:

        async def push(index):
            connection.push(frame(index, MARKED.copy, received=index))
            await prepared()

        await push(0)
        await push(1)
        running = list(engine.running)
        assert len(running) == 2 and has_trace(engine.pictures[-1][0].pixels)
        engine.pictures.clear()
        streams.put("door", edited(spec, parse_edit({"mask": MASK}, Limits())))
        for _ in running:
            engine.answer()
        assert sorted(engine.cancelled) == ["lately", "now"] and heard(connection) == []
        await prepared()
        await push(2)
    assert sorted(map(len, engine.pictures)) == [1, 2]
    assert not any(has_trace(picture.pixels) for request in engine.pictures for picture in request)
