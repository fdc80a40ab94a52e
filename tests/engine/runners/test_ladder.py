"""Each step of the ladder is made to fail on the simulated device, and the answers stay right."""

import sys
import weakref
from collections import deque
from dataclasses import replace
from unittest.mock import Mock, patch

import pytest
import torch

from engine import Engine, EngineConfig, LoadError, checkup
from engine.devices.choose import choose_device, choose_kernels
from engine.devices.eager import EagerDevice
from engine.execution.decoder_passes import DecoderPasses
from engine.kernels import Kernels
from engine.kernels.attention import TorchAttention
from engine.kernels.attention_padded import PaddedAttention
from engine.kernels.fused import TorchOps
from engine.models.loading import load_model
from engine.models.products import Products
from tests.support.gpu_path import CAPACITY, DenseAttention, answers, engine_with
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.rig import Rig
from tests.support.simulated import ORDERS, SimulatedDevice
from tests.support.toy import SHAPE, Question

TRITON, IN_GRAPHS, EAGER = choose_kernels(torch.device("cuda"), Products(torch.bfloat16), eager=False)


@pytest.fixture(autouse=True)
def warnings_are_logged(caplog):
    """`start_engine` silences them, and another test may have called it in this process."""
    caplog.set_level("WARNING", Engine.__module__)


@pytest.fixture(scope="module")
def expected(tiny_model):
    return answers(Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32")))


def kernels(ops=None, attention=None):
    """The first step, with stand-ins for Triton's kernels that the simulated device can record."""
    attention = attention or DenseAttention()
    return TRITON._replace(make=lambda _: Kernels(ops or TorchOps(), attention, attention))


def with_swiglu(swiglu):
    ops = TorchOps()
    ops.swiglu = swiglu
    return ops


def failing(message, kind=RuntimeError):
    def fail(*_):
        raise kind(message)

    return fail


class WrongKeys(DenseAttention):
    def plan(self, blocks, page_table):
        return super().plan(blocks, page_table.roll(1, 0))


def capturing(device, successes):
    """Makes the device's captures fail after so many. Returns the list of those tried."""
    capture, tried = device.capture, []

    def limited(work):
        tried.append(work)
        return capture(work) if len(tried) <= successes else failing("the capture was invalidated")()

    device.capture = limited
    return tried


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (TRITON, "ModuleNotFoundError"),
        (kernels(with_swiglu(failing("Failed to find C compiler"))), "Failed to find C compiler"),
        (kernels(with_swiglu(lambda x: x.chunk(2, 1)[0])), "swiglu differs"),
        (kernels(attention=WrongKeys()), "attention differs"),
    ],
    ids=["no Triton", "no compiler", "a wrong op", "wrong attention"],
)
def test_kernels_fall_back_to_torch_in_graphs(tiny_model, expected, caplog, first, cause):
    with (
        patch.dict(sys.modules, {"engine.kernels.attention_triton": None}),
        patch("torch.cuda.get_device_capability", return_value=(8, 6)),
        patch("engine.runners.engine.load_model", wraps=load_model) as load,
    ):
        engine = engine_with(tiny_model, SimulatedDevice("random"), [first, IN_GRAPHS, EAGER])
    (sentence,) = engine.info.fallbacks
    assert "Triton's kernels" in sentence and cause in sentence and caplog.messages == [sentence]
    assert (engine.info.kernels, engine.info.graphs, load.call_count) == ("torch", True, 1)
    for _ in range(2):  # directly, and then in graphs
        assert answers(engine) == expected
        engine.forget("a")


def test_an_old_card_is_not_given_to_triton():
    with (
        patch("torch.cuda.get_device_capability", return_value=(6, 1)),
        pytest.raises(LoadError, match=r"6\.1"),
    ):
        TRITON.make(None)


@pytest.mark.parametrize(
    ("compiler", "has_headers", "lacking"),
    [
        ("sh", False, r"Python\.h\. .* install python3\.\d+-dev$"),
        ("none", True, r"a C compiler\. .* install gcc"),
    ],
)
def test_what_triton_needs_to_compile_is_named(tmp_path, monkeypatch, compiler, has_headers, lacking):
    pytest.importorskip("engine.kernels.fused_triton")
    if has_headers:
        (tmp_path / "Python.h").touch()
    monkeypatch.setenv("CC", compiler)
    with (
        patch("sysconfig.get_path", return_value=str(tmp_path)),
        patch("torch.cuda.get_device_capability", return_value=(8, 6)),
    ):
        with pytest.raises(LoadError, match=f"they need {lacking}"):
            TRITON.make(SHAPE)
        (tmp_path / "Python.h").touch()
        monkeypatch.setenv("CC", "sh")
        assert TRITON.make(SHAPE).attention.name == "triton"


def test_torch_in_graphs_has_no_hidden_sync(tiny_model, expected):
    device = SimulatedDevice("late", graphs=False)
    engine = engine_with(tiny_model, device, [IN_GRAPHS])
    with HiddenSyncs(device) as syncs:
        assert answers(engine) == expected
    assert syncs.found == []


@pytest.mark.parametrize("successes", [0, 3, 13], ids=["at once", "at the start", "while serving"])
def test_kernels_go_on_without_graphs(tiny_model, expected, caplog, successes):
    capturing(device := SimulatedDevice("late"), successes)
    engine = engine_with(tiny_model, device, [kernels(), IN_GRAPHS, EAGER])
    assert engine.info.graphs == (successes == 13)
    assert answers(engine) == expected
    (sentence,) = engine.info.fallbacks
    assert "the capture was invalidated" in sentence and caplog.messages == [sentence]
    assert (engine.info.kernels, engine.info.graphs) == ("dense", False)


def test_the_last_step_runs_after_the_others_are_freed(tiny_model, expected):
    pools, make_passes = [], DecoderPasses.__init__

    def watched(passes, *arguments):
        assert not any(pool() is not None for pool in pools)
        make_passes(passes, *arguments)
        pools.append(weakref.ref(passes.kv))

    device = SimulatedDevice("random")
    device.trace = deque(maxlen=0)  # a trace would hold the work
    choices = [kernels(with_swiglu(failing("no compiler"))), IN_GRAPHS, EAGER]
    with (
        patch.object(DecoderPasses, "__init__", watched),
        patch.object(PaddedAttention, "plan", failing("no kernel")),
    ):
        engine = engine_with(tiny_model, device, choices)
    assert [sentence.rpartition(": ")[2] for sentence in engine.info.fallbacks] == [
        "no compiler",
        "no kernel",
    ]
    assert (engine.info.kernels, engine.info.graphs, len(pools)) == ("torch", False, 2)
    assert answers(engine) == expected


def shrinking(*arguments):
    """Stands in for `choose_capacity`, whose sixth argument is the divisor. A divisor of 4 gives CAPACITY."""
    return replace(CAPACITY, step_tokens=max(4 // arguments[5], 1) * CAPACITY.step_tokens)


def test_steps_shrink_when_memory_runs_out(tiny_model, expected):
    def swiglu(gate_up):
        if len(gate_up) > CAPACITY.step_tokens:
            raise torch.OutOfMemoryError("tried to allocate 2 GiB")
        return TorchOps().swiglu(gate_up)

    engine = engine_with(
        tiny_model, SimulatedDevice("late"), [kernels(with_swiglu(swiglu)), EAGER], shrinking
    )
    (sentence,) = engine.info.fallbacks
    assert "steps are made smaller" in sentence and "2 GiB" in sentence
    assert (engine.info.kernels, engine.info.graphs) == ("dense", True) and answers(engine) == expected


@pytest.mark.parametrize(
    ("error", "room", "graphs"),
    [
        (torch.OutOfMemoryError("tried to allocate 2 GiB"), CAPACITY.step_tokens, True),
        (torch.AcceleratorError("CUDA error: out of memory"), 0, False),
    ],
    ids=["smaller graphs fit", "none fits"],
)
def test_steps_shrink_when_they_run_but_their_graphs_do_not_fit(tiny_model, expected, error, room, graphs):
    device = SimulatedDevice("late")
    capture = device.capture

    def limited(work):
        if getattr(work.func, "__name__", None) == "_run_forward" and work.args[0] > room:
            raise error
        return capture(work)

    device.capture = limited
    engine = engine_with(tiny_model, device, [kernels(), EAGER], shrinking)
    assert "steps are made smaller" in engine.info.fallbacks[0] and answers(engine) == expected
    assert (engine.info.kernels, engine.info.graphs) == ("dense", graphs)


@pytest.mark.parametrize("kind", [RuntimeError, torch.OutOfMemoryError])
def test_a_failure_of_every_step_names_its_cause(tiny_model, kind):
    with (
        patch.object(DecoderPasses, "sample", failing("the card is lost", kind)),
        pytest.raises(LoadError, match=r"even with torch's own operators: \w+: the card is lost"),
    ):
        engine_with(tiny_model, SimulatedDevice("late"), [kernels(), EAGER])


def test_weights_that_do_not_fit_name_the_cause(tiny_model):
    with (
        patch("engine.models.weights.CheckpointWeights.take", failing("no room", torch.OutOfMemoryError)),
        pytest.raises(LoadError, match="on cpu: OutOfMemoryError: no room"),
    ):
        Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32"))


@pytest.mark.parametrize(("device", "eager"), [("cuda", True), ("mps", False), ("xpu", False)])
def test_eager_and_other_gpus_take_the_last_step(device, eager):
    (choice,) = choose_kernels(torch.device(device), Products(torch.bfloat16), eager=eager)
    assert choice._replace(make=EAGER.make) == EAGER and type(choice.make(None).attention) is TorchAttention


def test_a_gpu_with_one_queue_is_waited_for(tiny_model, expected):
    with patch("torch.cpu.synchronize") as synchronize, patch("torch.cpu.empty_cache", create=True):
        engine = engine_with(tiny_model, EagerDevice(torch.device("cpu")), [EAGER])
    synchronize.reset_mock()
    assert answers(engine) == expected and synchronize.called


@pytest.mark.parametrize("name", ["mps", "xpu:7"])
def test_a_missing_gpu_is_an_error(name):
    with (
        patch(f"torch.{name[:3]}.is_available", return_value=False),
        pytest.raises(LoadError, match="sees 0"),
    ):
        choose_device(name)


def test_doctor_tells_the_fallbacks(tiny_model):
    choices = [TRITON._replace(make=failing("no compiler")), EAGER]
    with (
        patch("engine.checkup.choose_kernels", return_value=choices),
        patch("engine.runners.hardware.choose_kernels", return_value=choices),
    ):
        said = checkup.check_kernels("cpu", EngineConfig(model=tiny_model))
    assert said.startswith("torch, without graphs") and said.endswith("RuntimeError: no compiler")


def test_only_the_largest_graphs_come_before_the_first_answer(tiny_model):
    tried = capturing(device := SimulatedDevice("late"), 999)
    engine_with(tiny_model, device, [kernels()])
    assert len(tried) == 11  # three of vision, the forward, two of kept tokens, and five of sampling


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("successes", [4, 999])
def test_a_tick_captures_one_graph_at_most_and_disturbs_nothing(order, successes):
    tried, counts = capturing(device := SimulatedDevice(order), successes), [0]
    rig = Rig(device)
    for _ in rig.traffic(1):  # it checks every answer
        assert len(tried) - counts[-1] <= 1
        counts.append(len(tried))
    assert len(tried) == 5 if successes == 4 else len(tried) > 10
    assert len({(work.func, work.args) for work in tried}) == len(tried)


def test_costs_come_from_the_devices_clock():
    device = SimulatedDevice("late")
    device.timer = lambda: Mock(seconds=lambda: 2.0)
    rig = Rig(device)
    rig.submit("a", [1, 2], Question((3,), max_tokens=3, ends=frozenset()))
    rig.finish()
    assert rig.result("a").timing.device_ms == pytest.approx(3 * 4000)  # a forward and a sampling a token
