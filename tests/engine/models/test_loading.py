import json
import shutil

import httpx
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file

from engine import Branch, Detector, DetectorConfig, Engine, EngineConfig, LoadError, Request
from engine.models.products import Products
from tests.support.oracle import noise


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def drop_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "model.safetensors").unlink(), "lacks model.safetensors"),
        (lambda f: (f / "model.safetensors").write_bytes(b"version https://git-lfs"), "header"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
        (lambda f: (f / "config.json").write_text("[]"), "config.json"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "tokenizer"),
        (lambda f: (f / "preprocessor_config.json").write_text("{}"), "image_mean"),
        (lambda f: (f / "chat_template.jinja").unlink(), "template"),
        (drop_tensor, "lack the tensor lm_head.weight"),
        (lambda f: edit_config(f, lambda c: c.update(model_type="owlvit")), "'owlvit'; use a SmolVLM"),
        (lambda f: edit_config(f, lambda c: c["text_config"].update(hidden_act="relu")), "hidden_act"),
        (lambda f: edit_config(f, lambda c: c["text_config"].update(intermediate_size=8)), "has shape"),
    ],
)
def test_a_damaged_folder_names_the_cause(folder, damage, cause):
    damage(folder)
    with pytest.raises(LoadError, match=f"cannot load the model .*model': (?s:.*){cause}"):
        Engine(EngineConfig(model=str(folder), device="cpu"))


@pytest.mark.parametrize("name", ["./no/such/folder", "not a model", ""])
def test_a_name_that_cannot_be_a_model(name):
    with pytest.raises(LoadError, match="neither a folder nor a model"):
        Engine(EngineConfig(model=name, device="cpu"))


@pytest.mark.parametrize(("runner", "config"), [(Engine, EngineConfig), (Detector, DetectorConfig)])
def test_a_gated_model_names_its_licence_and_the_token(runner, config, monkeypatch):
    def refuse(*_, **__):
        response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1/"))
        raise GatedRepoError("401 Client Error", response=response)

    monkeypatch.setattr("engine.models.files.snapshot_download", refuse)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    with pytest.raises(LoadError, match=r"licence at https://huggingface.co/some/gated, and set HF_TOKEN"):
        runner(config(model="some/gated", device="cpu"))


def test_a_named_device_never_falls_back(tiny_model):
    with pytest.raises(LoadError, match="cannot use device cuda"):
        Engine(EngineConfig(model=tiny_model, device=f"cuda:{torch.cuda.device_count()}"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_random_weights_need_no_checkpoint(folder, dtype):
    (folder / "model.safetensors").unlink()
    engine = Engine(EngineConfig(model=str(folder), device="cpu", dtype=dtype, random_weights=True))
    (result,) = engine.generate(Request([noise(0)], [Branch("Hi", max_tokens=3, ignore_eos=True)]))
    assert (len(result.tokens), engine.info.dtype, engine.info.random_weights) == (3, dtype, True)


def test_logits_closer_than_bfloat16_can_tell_do_not_tie():
    weight = torch.tensor([[16, 0], [16, 1 / 32]], dtype=torch.bfloat16)
    head = Products(torch.bfloat16).output_head(weight)
    assert head(torch.ones(1, 2, dtype=torch.bfloat16)).tolist() == [[16, 16 + 1 / 32]]
