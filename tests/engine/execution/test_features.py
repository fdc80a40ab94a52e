"""`Branch.features`: a picture's image tokens come back with its answer, by whatever way that was made."""

import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d

from engine import Branch, Choice, Engine, EngineConfig, Picture, Request, Result, YesNo
from engine.execution.features import cell_count, pool_features
from engine.request import Grid
from tests.support.gpu_path import DenseAttention, simulated_engine
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.oracle import Oracle, noise
from tests.support.simulated import ORDERS, SimulatedDevice

ASKS = Branch("Is there a person?", constraint=YesNo(), features=True)


@pytest.fixture(scope="module")
def image_tokens(tiny_model):
    oracle = Oracle(tiny_model)

    @torch.inference_mode()
    def of(pixels):
        values = oracle.inputs([pixels], "")["pixel_values"]
        return oracle.model.model.get_image_features(values).pooler_output[0].flatten(0, -2).numpy()

    return of


def check(result, expected):
    assert result.features.dtype == np.float16
    np.testing.assert_allclose(result.features, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("tokens", [(8, 8), (2, 2), (27, 27), (12, 21), (3, 40), (9, 1)])
def test_cells_are_an_adaptive_average(tokens):
    embeddings = torch.randn(np.prod(tokens), 5, generator=torch.Generator().manual_seed(0))
    pool_features(embeddings, Grid(*tokens), cells := torch.empty(cell_count(Grid(*tokens)), 5))
    expected = adaptive_avg_pool2d(embeddings.T.unflatten(1, tokens), [min(side, 8) for side in tokens])
    torch.testing.assert_close(cells, expected.flatten(1).T)


@pytest.mark.parametrize("order", ORDERS)
def test_each_request_gets_its_last_pictures_with_no_wait(tiny_model, image_tokens, order):
    engine = simulated_engine(tiny_model, device := SimulatedDevice(order), DenseAttention())
    choice = Branch("Which?", constraint=Choice(["yes", "no"]), features=True)
    # Kept embeddings let more pictures into a step than it has room for features.
    prefixes = [[Picture(noise(seed), key=str(seed))] for seed in (0, 1, 0, 0, 1)]
    prefixes += [[noise(3), noise(2), "A text that fills the next step as well. " * 2]]
    for number, prefix in enumerate(prefixes):
        engine.submit(
            Request(prefix, [Branch("Hi", max_tokens=1), (ASKS, choice)[number % 2]], id=str(number))
        )
    results = {}
    with HiddenSyncs(device) as syncs:
        while engine.busy:
            results |= {(e.request, e.branch): e for e in engine.tick() if isinstance(e, Result)}
    assert syncs.found == []
    for number, seed in enumerate((0, 1, 0, 0, 1, 2)):
        assert results[str(number), 0].features is None
        check(results[str(number), 1], image_tokens(noise(seed)))


def test_a_stream_has_them_with_reuse_and_with_free_answers(tiny_model, image_tokens):
    engine = Engine(EngineConfig(model=tiny_model, dtype="float32"))
    scene, moved = noise(0), noise(0)
    moved[:8, :8] = scene[:8, :8].clip(0, 249) + 6

    def ask(pixels, branch=ASKS):
        return engine.generate(Request([Picture(pixels, stream="door")], [branch]))[0]

    assert ask(scene, Branch(ASKS.prompt, constraint=YesNo())).features is None
    first, free, reused = ask(scene), ask(scene), ask(moved)
    assert first.reuse.patches_encoded == 0 < first.reuse.tokens_prefilled
    assert free.reuse.tokens_prefilled == 0
    check(first, image_tokens(scene))
    check(free, image_tokens(scene))
    assert 0 < reused.reuse.patches_encoded < reused.reuse.patches
    check(reused, engine._pipeline.runner.passes.images[1].numpy())  # what the decoder took
    assert not np.allclose(reused.features, first.features, atol=0.01)
    assert engine.generate(Request(["No picture."], [ASKS]))[0].features is None


def test_a_tiled_picture_gives_its_overviews(tiny_model, image_tokens):
    engine = Engine(EngineConfig(model=tiny_model, dtype="float32", tiles=True))
    picture = engine.info.tiling.cut(noise(0, 64)[:20])
    assert len(picture.pixels) > 1
    check(engine.generate(Request([picture], [ASKS]))[0], image_tokens(picture.pixels[-1]))
