import pytest

from stream_service.bench.run import run_host_bench
from stream_service.errors import InputError
from stream_service.settings.model import Settings


async def test_both_runs_get_answers_from_the_real_loop_and_count_their_time(tiny_model):
    report = await run_host_bench(Settings(model=tiny_model), None, print, streams=4, seconds=2)
    assert (report.streams, report.width, report.height) == (4, 1280, 720)
    for figures in (report.paced, report.bursts):
        assert figures.frames_answered > 0 and figures.event_loop_ms > 0
        assert figures.cameras_at_30_fps == int(1e3 / 30 / max(figures.event_loop_ms, figures.engine_ms))
    assert f"{report.paced.event_loop_ms:9.2f}{report.bursts.event_loop_ms:9.2f}" in report.to_text()


async def test_too_low_a_limit_on_streams_is_named():
    with pytest.raises(InputError, match="max_streams"):
        await run_host_bench(Settings(max_streams=8), None, print)
