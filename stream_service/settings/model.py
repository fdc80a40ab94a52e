"""Every setting, with its default."""

import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import Field, SecretStr, field_validator, model_validator

from engine import DetectorConfig, EngineConfig
from engine.config import ModelConfig, SearchConfig
from engine.process.watchdog import HANG_S
from stream_service.limits import DEFAULT, DETECTOR, Limits
from stream_service.queries.stream_spec import StreamSpec
from stream_service.settings.models import NamedModel, with_memory_shares
from stream_service.settings.targets import Mqtt, Notify, Webhook
from stream_service.settings.timezone import TimeZone
from stream_service.validation import Id, Integer, Number

# The settings that are not passed on to a replica, or to the service that a soak starts.
SERVING_ONLY = {"host", "port", "api_key", "no_auth", "lan", "tls_cert", "tls_key", "data_dir", "public_url"}
SERVING_ONLY |= {"allowed_hosts", "allowed_origins", "streams", "webhooks", "notify", "mqtt"}
SERVING_ONLY |= {"ray", "replicas", "viewer_key"}
_TAKEN_NAMES = {
    DEFAULT: "the setting `model`",
    DETECTOR: "the setting `detector`",
    **dict.fromkeys(("engine", "service", "ingest"), "a process in /metrics"),
}


class Settings(Limits):
    unknown_key_advice = " (if an earlier release had this setting, delete the line, and see CHANGELOG.md)"

    model: str = EngineConfig.model
    model_url: SecretStr | None = None
    model_api_key: SecretStr | None = None
    runner: Literal["engine", "transformers"] = "engine"
    trust_remote_code: bool = False
    models: dict[Id, NamedModel] = Field(default_factory=dict, max_length=16)
    detector: str = DetectorConfig.model
    search_model: str = SearchConfig.model
    tiles: bool = EngineConfig.tiles
    device: str = EngineConfig.device
    dtype: str = EngineConfig.dtype
    exact: bool = EngineConfig.exact
    eager: bool = EngineConfig.eager
    pipeline: bool = EngineConfig.pipeline
    draft: bool = EngineConfig.draft
    reused_tiles: Integer | None = EngineConfig.reused_tiles
    random_weights: bool = EngineConfig.random_weights
    target_ms: Number = EngineConfig.target_ms
    kv_tokens: Integer | None = EngineConfig.kv_tokens
    hang_s: Number = Field(default=HANG_S, ge=1, le=3600)

    host: str | None = Field(default=None, min_length=1)
    port: Integer = Field(default=8000, ge=0, le=65535)
    api_key: SecretStr | None = None
    viewer_key: SecretStr | None = None
    no_auth: bool = False
    lan: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    data_dir: Path | None = None
    public_url: str | None = None
    request_timeout_s: Number = Field(default=20.0, ge=0.5, le=3600)
    allowed_hosts: list[str] = Field(default_factory=list)
    allowed_origins: list[str] = Field(default_factory=list)

    retention_days: Number = Field(default=30.0, gt=0)
    retention_mb: Number = Field(default=1000.0, gt=0)
    history_mb: Number = Field(default=200.0, ge=0)
    examples_mb: Number = Field(default=500.0, gt=0)
    clips_mb: Number = Field(default=2000.0, gt=0)
    moments_mb: Number = Field(default=1000.0, gt=0)
    webhooks: list[Webhook] = Field(default_factory=list, max_length=64)
    notify: list[Notify] = Field(default_factory=list, max_length=64)
    mqtt: Mqtt | None = None
    offline_s: Number = Field(default=60.0, ge=0)
    timezone: TimeZone | None = None

    ray: str | None = Field(default=None, min_length=1)
    replicas: Integer | None = Field(default=None, ge=1, le=1024)
    ingest_workers: Integer | None = Field(default=None, ge=1)
    streams: dict[Id, StreamSpec] = Field(default_factory=dict)

    @property
    def bind_host(self) -> str:
        return self.host or ("0.0.0.0" if self.lan else "127.0.0.1")

    @property
    def data_folder(self) -> Path:
        return self.data_dir or user_data_path("vlmstream")

    @property
    def hosts(self) -> list[str]:
        """The host names that the service accepts, besides those of loopback."""
        public = [urlsplit(self.public_url).hostname or ""] if self.public_url else []
        return [self.bind_host.lower(), *self.allowed_hosts, *public]

    @property
    def origins(self) -> list[str]:
        return [*self.allowed_origins, *([_origin(self.public_url)] if self.public_url else [])]

    @property
    def engine(self) -> EngineConfig:
        return EngineConfig(**self._values_for(EngineConfig))

    @property
    def detection(self) -> DetectorConfig:
        return replace(DetectorConfig(**self._values_for(DetectorConfig)), model=self.detector)

    @property
    def search(self) -> SearchConfig:
        return SearchConfig(model=self.search_model, device=self.device, dtype=self.dtype, exact=self.exact)

    def _values_for(self, config: type[EngineConfig | DetectorConfig]) -> dict[str, Any]:
        """Returns the settings that have the name of one of a config's fields."""
        return {each.name: getattr(self, each.name) for each in fields(config) if hasattr(self, each.name)}

    @property
    def model_names(self) -> tuple[str, ...]:
        return (DEFAULT, DETECTOR, *self.models)

    @property
    def model_configs(self) -> dict[str, ModelConfig]:
        """What each model's process is started with, by the model's name. Raises ValueError."""
        default: ModelConfig = self.engine
        if self.model_url or self.runner != "engine":  # each runner takes only the values that it knows
            default = NamedModel.model_construct(
                model=self.model,
                runner="remote" if self.model_url else self.runner,
                url=self.model_url,
                api_key=self.model_api_key,
                tiles=self.tiles,
                trust_remote_code=self.trust_remote_code,
            ).config(self.engine)
        named = {name: model.config(self.engine) for name, model in self.models.items()}
        return with_memory_shares({DEFAULT: default, DETECTOR: self.detection, **named})

    @field_validator("models", mode="before")
    @classmethod
    def _check_model_names(cls, models: Any) -> Any:
        if not isinstance(models, dict):
            return models
        for name in models.keys() & _TAKEN_NAMES:
            raise ValueError(f"the name {name!r} stands for {_TAKEN_NAMES[name]}; choose another")
        return {name: {"model": model} if isinstance(model, str) else model for name, model in models.items()}

    @field_validator("allowed_hosts", "allowed_origins", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("allowed_hosts")
    @classmethod
    def _host_names(cls, hosts: list[str]) -> list[str]:
        names = [urlsplit(host if "//" in host else f"//{host}").hostname or "*" for host in hosts]
        if any("*" in name for name in names):
            raise ValueError("give each host by its whole name, such as cameras.example")
        return names

    @field_validator("allowed_origins")
    @classmethod
    def _normalise_origins(cls, origins: list[str]) -> list[str]:
        return [_origin(origin) for origin in origins]

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str) -> str:
        _origin(url)
        return url.rstrip("/")

    @field_validator("api_key", "viewer_key")
    @classmethod
    def _check_key(cls, key: SecretStr) -> SecretStr:
        text = key.get_secret_value().strip()  # one read from a file ends in a newline
        if not re.fullmatch(r"[ -~]+", text):
            raise ValueError("a key must be printable ASCII, which any header can carry")
        return SecretStr(text)

    @field_validator("tls_cert", "tls_key", "data_dir")
    @classmethod
    def _expand_home(cls, path: Path) -> Path:
        return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)

    @field_validator("webhooks")
    @classmethod
    def _check_webhooks(cls, webhooks: list[Webhook]) -> list[Webhook]:
        if len({webhook.key for webhook in webhooks}) < len(webhooks):
            raise ValueError("two have the same url")
        return webhooks

    @field_validator("streams", mode="before")
    @classmethod
    def _allow_a_bare_name(cls, streams: Any) -> Any:
        if not isinstance(streams, dict):
            return streams
        return {name: {} if spec is None else spec for name, spec in streams.items()}

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        _ = self.model_configs  # raises ValueError
        return self


def _origin(text: str) -> str:
    url = urlsplit(text.lower())
    if not (url.scheme and url.netloc) or "*" in url.netloc:
        raise ValueError("give it with its scheme and whole name, such as https://home.example")
    default_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
    return f"{url.scheme}://{url.netloc.removesuffix(default_port)}"
