"""The settings of a named model, and the configs that the models' processes are started with."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from engine import DetectorConfig, EngineConfig
from engine.config import ModelConfig
from engine.runners.generate.config import TransformersConfig
from engine.runners.remote.config import RemoteConfig
from stream_service.validation import Document, Integer, Number

RunnerName = Literal["engine", "transformers", "remote", "detector"]
_CONFIGS: dict[str, Any] = {
    config.runner: config for config in (EngineConfig, TransformersConfig, RemoteConfig, DetectorConfig)
}
# A named model takes these from the top of the settings, unless it has its own.
_INHERITED = ("device", "dtype", "exact", "eager", "pipeline", "draft", "random_weights", "target_ms")


class NamedModel(Document):
    """One entry of `models`. With a `url` it is remote."""

    model: str
    runner: RunnerName | None = None
    device: str | None = None
    dtype: str | None = None
    tiles: bool | None = None
    exact: bool | None = None
    eager: bool | None = None
    random_weights: bool | None = None
    kv_tokens: Integer | None = None
    reused_tiles: Integer | None = None
    memory_share: Number | None = Field(default=None, gt=0, le=1)
    trust_remote_code: bool | None = None
    url: SecretStr | None = None  # its query string may hold a key
    api_key: SecretStr | None = None
    timeout_s: Number | None = None
    max_calls: Integer | None = None
    max_edge: Integer | None = None

    @property
    def _runner(self) -> str:
        return self.runner or ("remote" if self.url else "engine")

    def config(self, defaults: EngineConfig) -> ModelConfig:
        """Returns what its process is started with. Raises ValueError."""
        given = {name: getattr(defaults, name) for name in _INHERITED} | {
            name: value.get_secret_value().strip() if isinstance(value, SecretStr) else value
            for name, value in self
            if value is not None
        }
        config: ModelConfig = _CONFIGS[self._runner](
            **{name: given[name] for name in _fields_of(self._runner) if name in given}
        )
        return config

    @model_validator(mode="after")
    def _check_fields_of_runner(self) -> Self:
        if self.runner == "remote" and not self.url:
            raise ValueError("a remote model needs its url")
        for name in sorted(self.model_fields_set - {"runner", *_fields_of(self._runner)}):
            takers = " or ".join(runner for runner in _CONFIGS if name in _fields_of(runner))
            raise ValueError(f"{name} is for a model whose runner is {takers}, and not {self._runner}")
        self.config(EngineConfig())
        return self


def _fields_of(runner: str) -> list[str]:
    return [field.name for field in fields(_CONFIGS[runner])]


def with_memory_shares(configs: Mapping[str, ModelConfig]) -> dict[str, ModelConfig]:
    """Divides each GPU's memory. Models without a `memory_share` get equal parts of what the others leave.

    Raises ValueError. A detector is small, and fits in what an engine leaves free.
    """
    by_gpu: dict[str, dict[str, float]] = defaultdict(dict)
    for name, config in configs.items():
        if isinstance(config, EngineConfig | TransformersConfig) and config.device != "cpu":
            gpu = config.device.partition(":")[2] or "0"
            by_gpu[gpu][name] = config.memory_share if isinstance(config, EngineConfig) else 1.0
    shared = dict(configs)
    for shares in by_gpu.values():
        others = [name for name, share in shares.items() if share == 1]
        left = round(1 - sum(share for share in shares.values() if share < 1), 6)
        if left < 0 or (others and not left):
            raise ValueError(
                f"{', '.join(shares)} are on one GPU, and memory_share leaves too little for them"
            )
        for name in others:
            if isinstance(config := shared[name], EngineConfig):
                shared[name] = replace(config, memory_share=left / len(others))
    return shared
