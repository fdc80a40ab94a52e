import pytest

from stream_service.errors import InputError
from stream_service.settings.load import load_settings


def configs(**flags):
    return load_settings(**flags).model_configs


def test_a_named_model_takes_the_general_settings_but_not_the_default_models_own():
    found = configs(exact=True, tiles=True, kv_tokens=99, device="cpu", models={"big": "org/big"})["big"]
    assert (found.runner, found.model, found.device, found.exact) == ("engine", "org/big", "cpu", True)
    assert (found.tiles, found.kv_tokens) == (False, None)


def test_each_runner_is_chosen_by_its_settings():
    models = {
        "far": {"url": "http://127.0.0.1:1/v1", "model": "m", "api_key": "secret\n", "timeout_s": "5"},
        "slow": {"model": "m", "runner": "transformers", "trust_remote_code": True},
        "boxes": {"model": "m", "runner": "detector"},
    }
    settings = load_settings(
        models=models, model="q", model_url="http://127.0.0.1:2/v1", model_api_key="secret"
    )
    found = settings.model_configs
    assert [config.runner for config in found.values()] == [
        "remote", "detector", "remote", "transformers", "detector",
    ]  # fmt: skip
    assert (found["far"].api_key, found["far"].timeout_s, found["default"].api_key) == ("secret", 5, "secret")
    assert "secret" not in repr(settings) + repr(found)
    assert not configs(runner="transformers")["default"].trust_remote_code


def test_models_on_one_gpu_share_its_memory():
    models = {
        "a": {"model": "m", "device": "cuda:0", "memory_share": 0.7},
        "b": {"model": "m"},
        "alone": {"model": "m", "device": "cuda:1"},
        "cpu": {"model": "m", "device": "cpu"},
    }
    shares = {name: getattr(config, "memory_share", None) for name, config in configs(models=models).items()}
    assert shares == {"default": 0.15, "detector": None, "a": 0.7, "b": 0.15, "alone": 1, "cpu": 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"models": {"default": "m"}}, "stands for the setting `model`"),
        (
            {"models": {"a": {"model": "m", "api_key": "secret"}}},
            "api_key is for a model whose runner is remote",
        ),
        ({"models": {"a": {"model": "m", "url": "http://h", "device": "cpu"}}}, "and not remote"),
        ({"models": {"a": {"model": "m", "runner": "remote"}}}, "needs its url"),
        ({"models": {"a": {"model": "m", "url": "http://u:secret@h"}}}, "no login"),
        ({"models": {"a": {"model": "m", "device": "gpu"}}}, "models.a: device must be"),
        ({"models": {name: {"model": "m", "memory_share": 0.5} for name in "ab"}}, "leaves too little"),
        ({"model_url": "http://h/v1"}, "--model-url needs --model"),
        (
            {"streams": {"s": {"queries": [{"kind": "caption", "model": "bigg"}]}}, "models": {"big": "m"}},
            "'big'?",
        ),
    ],
)
def test_a_mistake_is_named(flags, cause):
    with pytest.raises(InputError) as raised:
        load_settings(**flags)
    assert cause in str(raised.value)
    assert "secret" not in str(raised.value)
