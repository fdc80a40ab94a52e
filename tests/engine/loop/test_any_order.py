"""Whatever order the device takes, every answer is that of decoding one at a time."""

import pytest
import torch

from engine.devices.cpu import CpuDevice
from engine.devices.cuda import CudaDevice
from tests.support.rig import Rig
from tests.support.simulated import ORDERS, SimulatedDevice


@pytest.mark.parametrize("overlap", [True, False], ids=["pipelined", "blocking"])
@pytest.mark.parametrize("order", ORDERS)
def test_output_equals_decoding_alone(order, overlap):
    finishes, drafts = set(), set()
    for seed in range(60 if (order, overlap) == ("random", True) else 12):
        rig = Rig(SimulatedDevice(order, seed, graphs=seed % 3 == 0), overlap=overlap)
        list(rig.traffic(seed))
        finishes |= {rig.result(*key).finish for key in rig.expected}
        drafts |= {
            (r.accepted > 0, r.accepted < r.drafted) for r in (rig.result(*key).reuse for key in rig.expected)
        }
    assert len(drafts) == 4  # none, and right in all, in part and in nothing
    assert finishes == {"stop", "length", "cancelled"}


@pytest.mark.parametrize("pages", [30, 72])
def test_owners_who_take_turns_get_the_same_answers_and_give_all_back(pages):
    took_turns = False
    for seed in range(1, 9):
        rig = Rig(SimulatedDevice("late", graphs=False), pages=pages)
        owners = [rig.loop.planner.owners.named(name) for name in "abcd"]
        for _ in rig.traffic(seed, owners=[*owners, None]):
            took_turns |= bool(rig.loop.planner.backlogged)
        assert not any(owner.pages or owner.rows or owner.running or owner.sequences for owner in owners)
    assert took_turns


def test_the_cpu_device_runs_the_same_loop():
    for seed in range(12):
        rig = Rig(CpuDevice())
        assert any(list(rig.traffic(seed)))


def test_blocking_leaves_no_step_pending():
    rig = Rig(SimulatedDevice("late"), overlap=False)
    assert {rig.loop.pending for _ in rig.traffic(0)} == {None}


@pytest.mark.gpu
@pytest.mark.parametrize("lag", [None, "compute", "copy"])
def test_output_equals_decoding_alone_on_cuda(lag):
    device = CudaDevice(0)
    for seed in range(10):
        for _ in Rig(device).traffic(seed):
            if lag:
                getattr(device, lag).run(lambda: torch.cuda._sleep(2_000_000))
