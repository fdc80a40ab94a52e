"""Every setting, with its default."""

from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from engine import EngineConfig
from engine.config import DEFAULT_MODEL
from stream_service.limits import Limits
from stream_service.queries.spec import StreamSpec
from stream_service.validation import Id, Integer, Number


class Settings(Limits):
    model: str = DEFAULT_MODEL
    device: str = "auto"
    dtype: str = "auto"
    exact: bool = False
    pipeline: bool = True
    random_weights: bool = False
    target_ms: Number = 33.0
    kv_tokens: Integer | None = None

    host: str = Field(default="127.0.0.1", min_length=1)
    port: Integer = Field(default=8000, ge=0, le=65535)
    no_auth: bool = False
    allowed_hosts: list[str] = Field(default_factory=list)
    allowed_origins: list[str] = Field(default_factory=list)

    streams: dict[Id, StreamSpec] = Field(default_factory=dict)

    @property
    def engine(self) -> EngineConfig:
        return EngineConfig(
            model=self.model,
            device=self.device,
            dtype=self.dtype,
            exact=self.exact,
            pipeline=self.pipeline,
            random_weights=self.random_weights,
            target_ms=self.target_ms,
            kv_tokens=self.kv_tokens,
        )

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
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        urls = [urlsplit(origin.lower()) for origin in origins]
        if not all(url.scheme and url.netloc and "*" not in url.netloc for url in urls):
            raise ValueError("give each origin with its scheme and whole name, such as https://home.example")
        default_ports = {"http": ":80", "https": ":443"}
        return [
            f"{url.scheme}://{url.netloc.removesuffix(default_ports.get(url.scheme, ''))}" for url in urls
        ]

    @field_validator("streams", mode="before")
    @classmethod
    def _allow_a_bare_name(cls, streams: Any) -> Any:
        if not isinstance(streams, dict):
            return streams
        return {name: {} if spec is None else spec for name, spec in streams.items()}

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        _ = self.engine  # raises ValueError
        return self
