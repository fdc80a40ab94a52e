"""Each step of the ladder in each dtype, against float32 on a CPU. Near-ties rule out comparing tokens."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch

from engine import Branch, Choice, Engine, EngineConfig, Picture, Request
from engine.devices.choose import choose_kernels
from engine.devices.cuda import CudaDevice
from engine.models.products import Products
from tests.support.gpu_path import answers
from tests.support.oracle import noise

GPU = pytest.mark.gpu
TOLERANCES = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.08}
STEPS = {"triton": 0, "torch in graphs": 1, "eager": 2}
# On a CPU the second step has no graphs, but the same attention.
PLACES = [("cpu", "torch in graphs"), *(pytest.param("cuda", step, marks=GPU) for step in STEPS)]


def probabilities(engine):
    """Of a stream's first frame, its next, and a picture of no stream."""
    engine.forget("a")
    moved = np.vstack([noise(0)[:24], noise(1)[24:]])
    branch = Branch("Which?", constraint=Choice(["yes", "no", "yes no"]))
    pictures = [Picture(noise(0), stream="a"), Picture(moved, stream="a"), noise(2)]
    return [list(engine.generate(Request([p], [branch]))[0].probabilities.values()) for p in pictures]


@cache
def expected(model):
    return probabilities(Engine(EngineConfig(model=model, device="cpu", dtype="float32")))


@pytest.mark.parametrize(("device", "step"), PLACES)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", ["tiny_model", "tiny_moondream"])
def test_probabilities_stay_close(request, family, dtype, device, step):
    model, choice = (
        request.getfixturevalue(family),
        choose_kernels(torch.device("cuda"), Products(getattr(torch, dtype)), eager=False)[STEPS[step]],
    )
    with patch("engine.runners.hardware.choose_kernels", return_value=[choice]):
        engine = Engine(EngineConfig(model=model, device=device, dtype=dtype))
    for _ in range(2):  # directly, and then in graphs
        np.testing.assert_allclose(probabilities(engine), expected(model), atol=TOLERANCES[dtype])
    assert (engine.info.graphs, engine.info.fallbacks) == (device == "cuda" and choice.graphs, ())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_logits_that_would_tie_in_16_bits_do_not(device, dtype):
    weight = torch.tensor([[16.0, 2**-9], [16.0, 0.0]]).to(device, dtype)
    logits = Products(weight.dtype).output_head(weight, weight.new_ones(2))(weight.new_ones(1, 2))
    assert logits.tolist() == [[17 + 2**-9, 17]]


@GPU
def test_a_real_capture_that_fails_leaves_the_gpu_usable(tiny_model):
    capture = CudaDevice.capture

    def with_a_sync(device, work):
        return capture(device, lambda: (work(), torch.ones(1, device="cuda").item()))

    with patch.object(CudaDevice, "capture", with_a_sync):
        engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
    assert not engine.info.graphs and "could not be captured" in engine.info.fallbacks[0]
    assert answers(engine) == answers(Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32")))


@GPU
def test_the_last_gpu_gives_the_same_answers(tiny_model):
    with torch.cuda.device(0):  # which the engine changes
        engine = Engine(
            EngineConfig(model=tiny_model, device=f"cuda:{torch.cuda.device_count() - 1}", dtype="float32")
        )
        np.testing.assert_allclose(probabilities(engine), expected(tiny_model), atol=TOLERANCES["float32"])
    assert engine.info.fallbacks == ()
