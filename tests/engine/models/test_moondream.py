"""Moondream against transformers' Phi and SigLIP, and against what is published of its checkpoint."""

import math
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

from engine import Boxes, Branch, Engine, EngineConfig, LoadError, Points, Request, Result, Role
from engine.kernels.fused import TorchOps
from engine.loop.capacity import Capacity
from engine.models.moondream.model import Moondream, Sizes
from engine.models.products import Products
from tests.support.gpu_path import DenseAttention, simulated_engine
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.oracle import noise
from tests.support.simulated import SimulatedDevice
from tests.support.tiny_moondream import MoondreamOracle

CAPACITY = Capacity(rows=12, pages=400, step_images=13, step_tokens=64, kept_images=2)
PICTURES = [(noise(0, 50)[:29], (2, 4)), (noise(1, 20), (1, 1)), (noise(2, 30), (3, 3)), (None, None)]
NAMES = ["person", "cat"]


@pytest.fixture(scope="module")
def oracle():
    return MoondreamOracle()


@pytest.fixture(scope="module")
def expected(oracle):
    """By `tiles`, a list for each picture, in the order of `answers`."""

    def of(seen):
        prompts = [oracle.question("Is there a person?"), oracle.caption("short"), oracle.caption("long")]
        texts = [oracle.write_text(seen, prompt, 8) for prompt in prompts]
        searches = [(name, boxes) for name in NAMES for boxes in (True, False)]
        return texts + [oracle.locate(seen, name, boxes=boxes, max_objects=4) for name, boxes in searches]

    return {
        tiles: [of(None if p is None else oracle.see(p, *grid if tiles else ())) for p, grid in PICTURES]
        for tiles in (False, True)
    }


def check(engine, expected):
    branches = [Branch("Is there a person?", max_tokens=8)]
    branches += [Branch("ignored", caption=length, max_tokens=8) for length in ("short", "long")]
    branches += [Branch(name, constraint=kind(max_objects=4)) for name in NAMES for kind in (Boxes, Points)]
    requests = [Request([] if pixels is None else [pixels], branches) for pixels, _ in PICTURES]
    results = {(e.request, e.branch): e for e in engine.stream(*requests) if isinstance(e, Result)}
    for request, wanted in zip(requests, expected, strict=True):
        answers = [results[request.id, index] for index in range(len(branches))]
        assert [answer.error for answer in answers] == [None] * len(branches)
        assert [answer.tokens for answer in answers[:3]] == wanted[:3]
        for answer, places in zip(answers[3:], wanted[3:], strict=True):
            found = [box[:4] for box in answer.boxes] or answer.points
            np.testing.assert_allclose(np.array(found), np.array(places), atol=1e-6)
            assert (answer.text, answer.finish) == ("", "length" if len(places) == 4 else "stop")


def test_the_oracles_answers_are_varied(expected):
    """Or an engine that ignored the picture, the tiles or the end token could pass."""
    answers = [answer for tiles in expected.values() for picture in tiles for answer in picture]
    assert len({answer for answer in answers if isinstance(answer, tuple)}) > 12
    assert {0, 4} < {len(answer) for answer in answers if isinstance(answer, list)}
    assert expected[True][0] != expected[False][0] and expected[True][2] != expected[False][2]


@pytest.mark.parametrize(
    ("order", "pipeline", "tiles"),
    [("eager", True, False), ("late", True, True), ("random", True, True), ("random", False, False)],
)
def test_mixed_batches_on_the_simulated_device(tiny_moondream, expected, order, pipeline, tiles):
    options = {"exact": True, "pipeline": pipeline, "tiles": tiles}
    engine = simulated_engine(tiny_moondream, SimulatedDevice(order), DenseAttention(), CAPACITY, **options)
    check(engine, expected[tiles])


def test_a_pictures_embeddings(tiny_moondream, oracle):
    engine = Engine(EngineConfig(model=tiny_moondream, device="cpu", dtype="float32", exact=True, tiles=True))
    for pixels, grid in [*PICTURES[:3], (noise(3, 150)[:21], (1, 8)), (noise(4, 60)[:, :30], (5, 2))]:
        engine.generate(Request([pixels], [Branch("Hi", max_tokens=1)]))
        embeddings = engine._pipeline.runner.passes.images[1]
        torch.testing.assert_close(embeddings, oracle.see(pixels, *grid), atol=1e-4, rtol=1e-4)


def test_values_are_fed_back_with_no_hidden_sync(tiny_moondream, expected):
    device = SimulatedDevice("late", graphs=False)
    engine = simulated_engine(tiny_moondream, device, DenseAttention(), CAPACITY, exact=True, tiles=True)
    with HiddenSyncs(device) as syncs:
        check(engine, expected[True])
    assert syncs.found == []


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("tiles", [False, True])
def test_on_a_real_device(tiny_moondream, expected, device, tiles):
    config = EngineConfig(model=tiny_moondream, device=device, dtype="float32", exact=True, tiles=tiles)
    check(Engine(config), expected[tiles])


def test_what_it_cannot_do_names_a_model_that_can(tiny_moondream, tiny_model):
    moondream, smolvlm = (Engine(EngineConfig(model=m, device="cpu")) for m in (tiny_moondream, tiny_model))
    for engine, prefix, constraint, cause in [
        (moondream, [noise(0), noise(1)], None, "SmolVLM-256M-Instruct takes several"),
        (moondream, [noise(0)], Boxes(min_score=0.5), "gives no scores"),
        (smolvlm, [noise(0)], Points(), "vikhyatk/moondream2 and a Detector do"),
    ]:
        assert cause in engine.generate(Request(prefix, [Branch("cat", constraint=constraint)]))[0].error


def test_a_conversation_is_one_question_whose_text_stays_text(tiny_moondream, oracle):
    prompts = Engine(EngineConfig(model=tiny_moondream, device="cpu"))._loaded.prompts
    turns = (Role("system"), "Be brief.", Role("user"))
    assert prompts.encode(turns, Branch("Why?")) == (0, *oracle.question("Be brief.\nWhy?"))
    assert min(prompts.encode((), Branch("<|reserved_4|><|endoftext|>"))[4:-2]) >= 10


def test_the_full_size_names_and_count():
    class Census:
        device, dtype, shapes = torch.device("meta"), torch.bfloat16, {}

        def take(self, name, *shape):
            assert self.shapes.setdefault(name, shape) is shape
            return torch.empty(shape, device="meta")

    Moondream(Sizes(), Census(), TorchOps(), Products(torch.bfloat16), (), tiles=True)
    shapes = Census.shapes
    for part, tensors, parameters in [
        ("model.", 592, 1_927_237_104),
        ("model.vision.", 333, 448_649_072),
        ("model.text.", 245, 1_418_270_720),
        ("model.region.", 14, 60_317_312),
    ]:
        sizes = [math.prod(shape) for name, shape in shapes.items() if name.startswith(part)]
        assert (len(sizes), sum(sizes)) == (tensors, parameters)
    assert shapes["model.vision.patch_emb.weight"] == (1152, 588)
    assert shapes["model.vision.blocks.26.mlp.fc2.weight"] == (1152, 4304)
    assert shapes["model.text.blocks.23.attn.qkv.bias"] == (6144,)
    assert shapes["model.region.size_features"] == (2, 256)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda t: t.pop("model.region.size_features"), "lack the tensor model.region.size_features"),
        (lambda t: t.update({"model.text.extra": torch.ones(1)}), "unknown tensor model.text.extra"),
        (lambda t: t.update({"model.region.coord_features": torch.ones(4, 1)}), r"has shape \[4, 1\]"),
    ],
)
def test_loading_is_strict(tiny_moondream, tmp_path, damage, cause):
    folder = shutil.copytree(tiny_moondream, tmp_path / "model")
    tensors = load_file(f"{tiny_moondream}/model.safetensors")
    damage(tensors)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(LoadError, match=f"{cause}.*2025-06-21"):
        Engine(EngineConfig(model=str(folder), device="cpu"))


def test_the_hub_is_asked_for_pinned_commits_and_the_old_tokenizer_is_not_used(
    tiny_moondream, tmp_path, monkeypatch
):
    folder, asked = shutil.copytree(tiny_moondream, tmp_path / "model"), {}
    Tokenizer(models.BPE({"!": 0, "<|endoftext|>": 50256}, [])).save(str(folder / "tokenizer.json"))

    def serve(path):
        return lambda name, *_, revision, **__: asked.update({name: len(revision)}) or path

    monkeypatch.setattr("engine.models.files.snapshot_download", serve(folder))
    monkeypatch.setattr("engine.models.files.hf_hub_download", serve(f"{tiny_moondream}/tokenizer.json"))
    engine = Engine(EngineConfig(model="vikhyatk/moondream2", device="cpu"))
    assert asked == {"vikhyatk/moondream2": 40, "moondream/starmie-v1": 40}
    assert engine._loaded.vocabulary.spellings("yes")
