import asyncio
from pathlib import Path

import pytest

from engine import EngineConfig
from engine.process.parent import EngineProcess
from tests.support.fake_models import start_engine
from tests.support.pictures import encode, flat, write_clip
from tests.support.service import next_event, serving, set_queries
from tests.support.waiting import until, wait_for

FULL_SHARED_MEMORY = 'mount -t tmpfs -o size=4k none /dev/shm && echo > /dev/shm/full && exec "$@"'


@pytest.mark.peers
def test_with_no_shared_memory_left_answers_go_on_and_the_log_names_the_cure(tmp_path):
    within = ["unshare", "--map-root-user", "--mount", "sh", "-c", FULL_SHARED_MEMORY, "sh"]
    clip = write_clip(tmp_path / "clip.mp4", [flat(200)] * 5)
    with serving(tmp_path / "log", "--source", clip, fake=True, within=within) as server:
        with server.socket("pushed") as socket:
            set_queries(socket, {"kind": "caption"})
            socket.send(encode(flat(7)))
            assert next_event(socket, "result")["value"] == "level 7"
        level = wait_for(lambda: server.stream("source-1")["latest"])["caption"]["value"]
        assert int(level.removeprefix("level ")) == pytest.approx(200, abs=3)
        assert server.metric("restarts_total", "engine") == server.metric("pictures_held", "engine") == 0
    assert server.log.read_text().count("--shm-size") == 2  # for the model, and for the ingest worker


async def test_a_segment_that_no_request_has_used_has_no_name_to_leave_behind():
    process = EngineProcess(EngineConfig(), start=start_engine)
    running = asyncio.create_task(process.run())
    try:
        await until(lambda: process.info)
        names = {process.lease().buffer.memory for _ in range(100)}
        assert len(names) == 2
        await until(lambda: not any(Path("/dev/shm", name).exists() for name in names))
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
