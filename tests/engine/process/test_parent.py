import asyncio
import os
import signal
from dataclasses import replace
from itertools import count
from multiprocessing.shared_memory import SharedMemory
from types import SimpleNamespace

import psutil
import pytest
import torch

from engine import Branch, DetectorConfig, Engine, EngineConfig, LoadError, Request, Result, Token
from engine.process.messages import SHARING_S, Cancel
from engine.process.parent import EngineProcess, ModelProcess
from engine.process.spawning import Decoder, encode
from engine.process.watchdog import Watchdog
from engine.system import LOW_PRIORITY
from tests.support.fake_models import start_detector
from tests.support.hand_driven import INFO
from tests.support.niceness import start_as_user
from tests.support.oracle import noise
from tests.support.waiting import until


async def test_the_child_answers_and_is_replaced_when_killed(tiny_model):
    config = EngineConfig(model=tiny_model, device="cpu", dtype="float32")
    process, results = EngineProcess(config), {}
    heard = []

    def listen(events):
        heard.extend(events)
        results.update({event.request: event for event in events if isinstance(event, Result)})

    process.on_output = listen
    running = asyncio.create_task(process.run())
    expected = Engine(config).generate(Request([noise(1)], [Branch("Hello")]))[0].tokens

    async def ask(before=lambda: None, after=lambda _: None):
        await until(lambda: process.credits)
        request = Request([process.info.tiling.cut(noise(1))], [Branch("Hello")])
        before()
        process.submit(request)
        after(request)
        return await until(lambda: results.get(request.id))

    def freeze():
        os.kill(process.pid, signal.SIGSTOP)

    try:
        assert (await ask()).tokens == expected
        cancelled = await ask(freeze, lambda r: (process.cancel(r.id), os.kill(process.pid, signal.SIGCONT)))
        assert cancelled.finish == "cancelled"
        assert any(isinstance(event, Token) for event in heard)
        heard.clear()
        tile, lease = process.info.tiling.cut(noise(1)), process.lease()
        await asyncio.to_thread(lease.fill, tile)
        tile.pixels[:] = 0  # so that only the lease has the picture
        process.submit(Request([tile], [Branch("Hello")], id="quiet"), lease=lease, tokens=False)
        lease.release()
        assert process.pictures_held == 1
        assert (await until(lambda: results.get("quiet"))).tokens == expected and len(heard) == 1
        stale = process.lease()
        assert process.pictures_held == 1 and process._arena.free == []  # one buffer served them all
        with pytest.raises(FileNotFoundError):  # it has no name by which it could be left behind
            SharedMemory(stale.buffer.memory)

        killed = await ask(freeze, lambda _: os.kill(process.pid, signal.SIGKILL))
        assert "exit code -9" in killed.error and process.info is None
        stale.fill(tile)  # a thread may still be copying when its child is lost
        stale.release()
        assert (await ask()).tokens == expected
        last_pid = await until(lambda: process.pid)
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    assert not psutil.pid_exists(last_pid)


async def test_a_model_that_cannot_load_ends_the_run(tmp_path):
    with pytest.raises(LoadError, match=r"lacks config\.json"):
        await EngineProcess(EngineConfig(model=str(tmp_path))).run()


def test_each_fallback_is_logged_once_and_a_later_one_leaves_the_pictures_alone(caplog):
    process = EngineProcess(EngineConfig())
    process._handle(replace(INFO, fallbacks=("No Triton.",)))
    lease = process.lease()
    process._handle(replace(INFO, fallbacks=("No Triton.", "No graphs.")))
    assert caplog.messages == list(process.info.fallbacks) == ["No Triton.", "No graphs."]
    assert process.pictures_held == 1
    lease.arena.close()


def test_messages_survive_any_split():
    messages = [Cancel("a" * length, None) for length in (1, 300, 5)]
    data = b"".join(map(encode, messages))
    for size in range(1, 40):
        decoder = Decoder()
        assert [m for at in range(0, len(data), size) for m in decoder.feed(data[at : at + size])] == messages


@pytest.mark.parametrize(
    ("device", "computes", "seconds"),
    [("cpu", False, 10), ("cpu", True, 120), ("cuda:0", True, 10), (None, False, 120), (None, True, None)],
)
def test_how_long_silence_is_borne(monkeypatch, device, computes, seconds):
    times = count(0, computes)
    monkeypatch.setattr(psutil, "Process", lambda _: SimpleNamespace(cpu_times=lambda: (next(times), 0)))
    watchdog = Watchdog(1, 10)
    assert next((watchdog.silent_s for _ in range(1000) if watchdog.gives_up(device)), None) == seconds


async def test_a_detectors_death_is_logged_as_the_detectors(caplog):
    process = ModelProcess(DetectorConfig(), start=start_detector)
    running = asyncio.create_task(process.run())
    try:
        await until(lambda: process.info)
        os.kill(process.pid, signal.SIGKILL)
        await until(lambda: process.restarts)
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    assert (
        "the detector's process ended with exit code -9" in caplog.text and "engine" not in caplog.messages[0]
    )


async def test_a_model_that_gives_way_shares_the_cores_at_a_low_priority_only_for_a_while():
    async def niceness():
        await until(lambda: process.credits)
        process.submit(Request([], [Branch("How nice?")]), tokens=False)
        await until(lambda: results)
        return results.pop().text

    process, results = ModelProcess(DetectorConfig(), start=start_as_user), []
    process.on_output = results.extend
    process.give_way(is_urgent=True)  # there is no child yet
    running = asyncio.create_task(process.run())
    try:
        assert await niceness() == (usual := f"{os.nice(0)} False")
        process.give_way(is_urgent=False)
        assert await niceness() == f"{os.nice(0)} True"
        process.give_way(is_urgent=True)
        assert await niceness() == f"{max(os.nice(0), LOW_PRIORITY)} True"
        await asyncio.sleep(SHARING_S)
        assert await niceness() == usual
    finally:
        running.cancel()
        await asyncio.wait([running])


def test_an_engine_that_shares_the_cores_gives_the_same_answer_on_half_its_threads(tiny_model):
    engine, former = Engine(EngineConfig(model=tiny_model, device="cpu")), torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        seen = []
        for is_shared in (True, True, False):
            engine.share_cores(is_shared)
            (result,) = engine.generate(Request([noise(1)], [Branch("Hello", max_tokens=4)]))
            seen.append((torch.get_num_threads(), result.tokens))
        assert seen == [(2, result.tokens), (2, result.tokens), (4, result.tokens)]
    finally:
        torch.set_num_threads(former)


async def test_an_optional_model_that_cannot_load_is_tried_again(monkeypatch):
    monkeypatch.setattr("engine.process.parent._FIRST_RELOAD_S", 0.01)
    process, states = ModelProcess(DetectorConfig(), optional=True, start=start_detector), []
    run_child = process._run_child

    async def fail_twice():
        states.append((process.status.state, process.failure))
        return "no such model" if len(states) < 3 else await run_child()

    monkeypatch.setattr(process, "_run_child", fail_twice)
    running = asyncio.create_task(process.run())
    try:
        await until(lambda: process.info or running.done())
        assert states == [("loading", None)] + [("failed", "no such model")] * 2
        assert (process.status.state, process.failure) == ("ready", None)
    finally:
        running.cancel()
        await asyncio.wait([running])
