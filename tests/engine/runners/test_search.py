"""The search model's runner, against transformers on a small SigLIP with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

from engine import Branch, Cause, LoadError, Picture, Request, YesNo
from engine.config import SearchConfig
from engine.models.files import needs_download
from engine.runners.search import SearchRunner
from tests.support.tiny_model import byte_tokenizer

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
LENGTH = 16


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, backend = tmp_path_factory.mktemp("siglip"), byte_tokenizer(["<eos>", "<pad>"])
    backend.post_processor = TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 0)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": LENGTH}
    model = hf.SiglipModel(
        hf.SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 32, "patch_size": 8})
    )
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.15, generator=generator)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    preprocessor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder, model.eval(), tokenizer


def runner_of(folder, **options):
    return SearchRunner(SearchConfig(model=str(folder), device="cpu", **options))


def answer(runner, *prefix, text="", **options):
    runner.submit(Request(prefix, [Branch(text, **options)]))
    (result,) = runner.tick()
    assert not runner.busy
    return result


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-4), (False, 0.03)])
def test_embeddings_and_their_logit_are_those_of_transformers(made, exact, tolerance):
    folder, model, tokenizer = made
    runner, texts = runner_of(folder, exact=exact), ["A Dog", "far more words than the model can read " * 9]
    tokens = tokenizer(
        [text.lower() for text in texts], padding="max_length", truncation=True, max_length=LENGTH
    )
    with torch.no_grad():
        expected = model(
            torch.tensor(tokens.input_ids), torch.tensor(PIXELS).permute(2, 0, 1)[None] / 127.5 - 1
        )
    image = answer(runner, Picture(PIXELS)).embedding
    words = np.stack([answer(runner, text=text).embedding for text in texts])
    np.testing.assert_allclose(image, expected.image_embeds[0], atol=tolerance)
    np.testing.assert_allclose(words, expected.text_embeds, atol=tolerance)
    logits = runner.info.scale * words @ image + runner.info.bias
    np.testing.assert_allclose(logits, expected.logits_per_image[0], atol=tolerance)


def test_a_tower_is_loaded_only_when_it_is_needed_and_other_weights_have_another_fingerprint(made, tmp_path):
    folder = shutil.copytree(made[0], tmp_path / "changed")
    tensors = load_file(made[0] / "model.safetensors")
    del tensors["vision_model.encoder.layers.0.mlp.fc1.weight"]
    tensors["text_model.head.weight"] = tensors["text_model.head.weight"] + 0.01
    save_file(tensors, folder / "model.safetensors")
    runner = runner_of(folder)
    assert answer(runner, text="a dog").finish == "stop"
    failed = answer(runner, Picture(PIXELS))
    assert failed.cause == Cause.MODEL and "lack the tensor" in failed.error and not runner.fault
    assert (
        runner.info.fingerprint != runner_of(made[0]).info.fingerprint == runner_of(made[0]).info.fingerprint
    )


def test_bad_and_cancelled_requests_get_one_result_each(made):
    runner = runner_of(made[0])
    assert answer(runner, text="\ud800").cause == Cause.REQUEST
    assert answer(runner, Picture(PIXELS), Picture(PIXELS)).cause == Cause.REQUEST
    assert answer(runner, constraint=YesNo()).cause == Cause.REQUEST
    runner.submit(request := Request([], [Branch("a"), Branch("b")]))
    runner.cancel(request.id, 0)
    assert [(result.branch, result.finish) for result in runner.tick()] == [(0, "cancelled"), (1, "stop")]


def test_another_kind_of_model_is_refused_and_only_an_absent_one_needs_a_download(made, tiny_model):
    with pytest.raises(LoadError, match="its type is 'idefics3'; use a SigLIP"):
        runner_of(tiny_model)
    assert needs_download("nobody/nothing") and not needs_download(str(made[0]))
