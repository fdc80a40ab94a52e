"""One test for each invariant in docs/architecture.md, on the simulated device."""

from dataclasses import astuple, fields
from itertools import count, pairwise

import numpy as np
import pytest
import torch

from engine import Result
from engine.execution.slot import LAST_SAMPLED
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.rig import Rig
from tests.support.simulated import SimulatedDevice
from tests.support.toy import EOS, SHAPE, Question, decode_alone, picture

ENDLESS = frozenset()
PREFIX = [1, picture(7), 2]


@pytest.fixture(params=[("eager", 0), ("late", 0), ("random", 1), ("random", 2), ("random", 3)], ids=str)
def device(request):
    return SimulatedDevice(*request.param)


@pytest.fixture
def rig(device):
    return Rig(device)


def ending_after(tokens, **options):
    """A question about PREFIX whose answer is that many tokens, the last of them EOS."""
    for number in count():
        question = Question(tuple(1 + int(digit) for digit in str(number)), max_tokens=12, **options)
        answer, _ = decode_alone(PREFIX, question)
        if len(answer) == tokens and answer[-1] == EOS:
            return question
    raise AssertionError


def test_01_tokens_stay_on_the_device(rig):
    *_, last = rig.submit("a", PREFIX, *(Question((n,), max_tokens=n, ends=ENDLESS) for n in (3, 5, 9)))
    batch_positions = set()
    for _ in rig.ticks():
        if (slot := rig.loop.pending) and last.launched_tokens > 1:
            assert set(slot.host.tokens[: slot.step.tokens, 0].tolist()) == {LAST_SAMPLED}
            batch_positions.add([sample.sequence for sample in slot.step.samples].index(last))
    assert batch_positions == {0, 1, 2}
    rig.finish()


def test_02_two_clocks(rig):
    (first,) = rig.submit("a", PREFIX, Question((3,), max_tokens=6, ends=ENDLESS))
    for launched in range(1, 5):
        rig.tick()
        assert (first.position, len(first.output)) == (first.prompt_end + launched - 1, launched - 1)
    members = list(rig.loop.pending.step.segments)
    (second,) = rig.submit("b", PREFIX, Question((4,), ends=ENDLESS))
    rig.tick()
    assert rig.steps[-2].segments == members
    assert (len(first.output), second.launched_tokens, second.output) == (4, 1, [])
    rig.finish()


def test_03_a_copy_reads_its_source_when_it_runs(rig):
    tables = [getattr(slot.host, field.name) for slot in rig.loop.slots for field in fields(slot.host)]
    tables = [table for table in tables if table.numel()]  # the toy keeps no tokens
    assert len({table.data_ptr() for table in tables}) == len(tables)
    for number in range(8):  # new pixels, masks and draws in every step
        pixels = picture(number + 1)
        rig.submit(f"r{number}", [1, pixels], Question((2,), max_tokens=3, grammar=(number,), seed=number))
        in_flight = rig.loop.pending
        uploads = in_flight and astuple(in_flight.host)[:-1]
        rig.tick()
        pixels[:] = 0  # the step has its own copy
        assert rig.loop.pending is not in_flight
        assert not in_flight or all(map(torch.equal, uploads, astuple(in_flight.host)))
    rig.finish()


def test_04_one_event_after_a_steps_last_write(rig, device):
    downloads = []
    for _ in rig.traffic(4):
        trace, device.trace = device.trace, []
        waits = [marker for who, _, marker in trace if who == "host"]
        assert waits == downloads  # for the last step's copy, and for nothing else
        downloads = []
        if rig.loop.pending:
            *before, written, wait, _, copied = trace
            assert [entry[:2] for entry in trace[-4:]] == [
                ("compute", "record"),
                ("copy", "wait"),
                ("copy", "run"),
                ("copy", "record"),
            ]
            assert wait[2] is written[2] and all(action != "record" for _, action, _ in before)
            assert before[0][:2] == ("compute", "run")  # the forward is queued before the host waits
            downloads = [copied[2]]


def test_05_no_hidden_sync_in_a_tick(device):
    device.has_graphs = False  # so that every pass's Python runs inside the tick
    rig = Rig(device)
    syncs, tick = HiddenSyncs(device), rig.loop.tick

    def watched_tick():
        with syncs:
            return tick()

    rig.loop.tick = watched_tick
    list(rig.traffic(5))
    assert syncs.found == []

    on_device, pinned = torch.ones(2), device.pinned((2,), torch.float32)
    with syncs:
        _ = on_device[0].item(), torch.tensor([1]), on_device[on_device > 0], on_device.copy_(pinned)
    assert syncs.found == ["item", "tensor", "__getitem__", "copy_"]


def test_06_prefill_is_an_ordinary_step(rig):
    (decoding,) = rig.submit("a", [1], Question((2,), ends=ENDLESS))
    rig.tick()
    (free_first,), _ = decode_alone(PREFIX, Question((3,), max_tokens=1))
    forbidding_it = ((1 - free_first) % 3,)
    new = rig.submit("b", PREFIX, Question((3,), max_tokens=1, grammar=forbidding_it), ending_after(1))
    rig.tick()
    assert [sample.sequence for sample in rig.loop.pending.step.samples] == [decoding, *new]
    rig.finish()
    assert len(rig.result("b", 0).tokens) == 1 and rig.result("b", 0).tokens != (free_first,)
    assert (rig.result("b", 1).tokens, rig.result("b", 1).text) == ((EOS,), "")


def test_07_masks_come_from_committed_state(rig):
    complete, ended = rig.submit(
        "a", PREFIX, Question((3,), ends=ENDLESS, grammar=(1, 4)), ending_after(3, grammar=(0,))
    )
    for _ in rig.ticks():
        if slot := rig.loop.pending:
            assert slot.host.masks[: len(slot.step.samples)].any(1).all()
    rig.finish()
    assert (complete.launched_tokens, ended.launched_tokens) == (5, 4)  # both ran on as zombies
    assert complete.constraint.seen == complete.output
    assert ended.constraint.seen == ended.output[:-1]


def test_08_limits_are_known_ahead(device):
    rig = Rig(device, pages=20)
    with pytest.raises(ValueError, match="need 21 positions, but the KV pool holds 20"):
        rig.submit("never", PREFIX, Question((3,), max_tokens=17))
    with pytest.raises(ValueError, match=f"the model holds {SHAPE.context}"):
        rig.submit("never", PREFIX, Question((3,), max_tokens=99))
    (whole_pool,) = rig.submit("a", PREFIX, Question((3,), max_tokens=16, ends=ENDLESS))
    (waiting,) = rig.submit("b", PREFIX, Question((4,), max_tokens=2, ends=ENDLESS))
    rig.tick()
    assert rig.pool.free_pages == [] and waiting.index is None
    rig.finish()
    assert (whole_pool.launched_tokens, waiting.launched_tokens) == (16, 2)


def test_09_zombies_run_and_write_kv(rig):
    (zombie,) = rig.submit("a", PREFIX, ending_after(3))
    while not any(isinstance(event, Result) for event in rig.tick()):
        pass
    assert zombie.finalized and zombie.inflight_refs == 1 and rig.loop.busy
    held = zombie.pages + zombie.prefix.pages
    assert zombie.pages and zombie.prefix.pages and not set(held) & set(rig.pool.free_pages)
    (newcomer,) = rig.submit("b", PREFIX, Question((4,), ends=ENDLESS))
    rig.tick()
    assert not set(held) & set(newcomer.pages + newcomer.prefix.pages)
    assert set(held) <= set(rig.pool.free_pages)
    rig.finish()
    assert (zombie.launched_tokens, len(zombie.output)) == (4, 3)


def test_10_graph_padding_writes_kv_too(rig, device):
    pool = rig.loop.runner.passes.kv[0]
    pool.fill_(-1)
    # Five rows decode in a graph of six, whose last entry an earlier step filled with a real page.
    rig.submit("a", [1, 2], *(Question((n,), max_tokens=min(3 * n, 6), ends=ENDLESS) for n in range(1, 7)))
    rig.finish()
    assert [step.tokens for step in rig.steps] == [8, 6, 6, 5, 5, 5]
    assert (pool[0] != -1).all()
    assert int((pool[1:, 1] != -1).sum()) == sum(step.tokens for step in rig.steps)


@pytest.mark.parametrize("ticks", range(6))
def test_11_cancelling_is_an_eos_from_outside(rig, ticks):
    long_prefix = [1, *map(picture, range(5)), *[2] * 8]  # takes several steps
    cancelled, _ = rig.submit("a", long_prefix, Question((3,), ends=ENDLESS), Question((4,), ends=ENDLESS))
    rig.submit("b", PREFIX, Question((3,), ends=ENDLESS))
    for _ in range(ticks):
        rig.tick()
    committed = tuple(cancelled.output)
    for _ in range(2):
        rig.cancel("a", 0)
        rig.cancel("b")
        rig.cancel("unknown")
        rig.tick()
    rig.finish()
    assert (rig.result("a", 0).finish, rig.result("a", 0).tokens) == ("cancelled", committed)
    assert (rig.result("a", 1).finish, rig.result("b").finish) == ("length", "cancelled")
    rig.cancel("a")
    assert rig.tick() == []


def test_12_no_row_starves(rig):
    (long,) = rig.submit("long", [1], Question((2,), max_tokens=20, ends=ENDLESS))
    for number in range(30):  # a frame is always waiting
        rig.submit(f"frame{number}", [1, picture(number), *[2] * 10], Question((3,), max_tokens=1))
    rig.finish()
    steps_of = {}
    for index, step in enumerate(rig.steps):
        for row, _, _ in step.segments:
            steps_of.setdefault(row, []).append(index)
    assert len(steps_of[long]) == 20
    assert all(b - a <= 2 for steps in steps_of.values() for a, b in pairwise(steps))
    assert all(any(row is not long for row, _, _ in step.segments) for step in rig.steps)


def test_13_bad_input_fails_one_request(rig):
    rig.submit("good", PREFIX, Question((3,), ends=ENDLESS))
    stuck, broken = rig.submit("bad", PREFIX, *[Question((4,), ends=ENDLESS, grammar=(0,))] * 2)
    stuck.constraint.mask = lambda: np.zeros(2, np.uint8)
    broken.constraint.advance = lambda *_: int("not a number")
    del rig.expected["bad", 0], rig.expected["bad", 1]
    rig.finish()
    assert rig.result("bad", 0).error == "the constraint allows no token"
    assert "not a number" in rig.result("bad", 1).error


def test_13_a_device_fault_fails_all_in_flight(rig, device):
    running = rig.submit("a", PREFIX, Question((3,), ends=ENDLESS), Question((4,), ends=ENDLESS))
    rig.tick()
    running += rig.submit("b", PREFIX, Question((5,), ends=ENDLESS))

    def fault():
        raise RuntimeError("illegal memory access")

    device.compute.queue.append(fault)
    results = [event for _ in range(4) for event in rig.loop.tick() if isinstance(event, Result)]
    assert [(r.request, r.branch, r.finish) for r in results] == [
        (s.request, s.branch, "error") for s in running
    ]
    assert all("illegal memory access" in result.error for result in results)
    assert not rig.loop.busy
    with pytest.raises(ValueError, match="illegal memory access"):
        rig.submit("c", PREFIX, Question((3,)))
