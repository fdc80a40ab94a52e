"""Where alerts are sent. These come only from the settings file, never through the API."""

import hashlib
import logging
import re
from typing import Any, Literal

import httpx
from pydantic import Field, SecretStr, field_validator, model_validator

from stream_service.settings.recipients import plugins_by_recipient
from stream_service.validation import Document, Id, Integer

_HEADERS_OF_OURS = re.compile(r"content-length|transfer-encoding|x-vlmstream-.*", re.IGNORECASE)


class Webhook(Document):
    url: SecretStr  # for many receivers, knowing it is the login
    secret: SecretStr | None = Field(default=None, min_length=1)
    headers: dict[str, SecretStr] = Field(default_factory=dict, max_length=32)
    on: Literal["started", "ended", "both"] = "both"
    health: bool = False  # it also gets `health` events

    @property
    def host(self) -> str:
        return httpx.URL(self.url.get_secret_value()).netloc.decode()

    @property
    def key(self) -> str:
        """The name under which its unsent alerts are stored."""
        return hashlib.sha256(self.url.get_secret_value().encode()).hexdigest()

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        try:
            parsed = httpx.URL(text := url.get_secret_value().strip())
            if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16:
                return SecretStr(text)
        except (httpx.InvalidURL, ValueError):  # their text repeats the URL
            pass
        raise ValueError("must be an http:// or https:// address")

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):  # it may be a value that lacks its name
                raise ValueError("a header's name has only letters, digits, '-' and '_'")
            if _HEADERS_OF_OURS.fullmatch(name):
                raise ValueError(f"{name} is set by the service")
            if not re.fullmatch(r"[ -~]{0,8192}", value.get_secret_value().strip()):
                raise ValueError(f"{name} must be one line of ASCII, of at most 8,192 characters")
        return {name: SecretStr(value.get_secret_value().strip()) for name, value in headers.items()}


class Notify(Document):
    """A service that Apprise sends to. Without `streams` or `queries`, it is told of them all."""

    url: SecretStr = Field(max_length=8192)
    streams: list[Id] | None = Field(default=None, min_length=1)
    queries: list[Id] | None = Field(default=None, min_length=1)

    @property
    def key(self) -> str:
        """The name of the whole address. Earlier releases stored all its unsent alerts under it."""
        return self.key_of("")

    @property
    def recipient_keys(self) -> list[str]:
        return [self.key_of(recipient) for recipient in plugins_by_recipient(self.url.get_secret_value())]

    def key_of(self, recipient: str) -> str:
        """Returns the name under which a recipient's unsent alerts are stored."""
        return hashlib.sha256(f"notify {self.url.get_secret_value()}{recipient}".encode()).hexdigest()

    @model_validator(mode="before")
    @classmethod
    def _allow_a_bare_url(cls, written: Any) -> Any:
        return {"url": written} if isinstance(written, str) else written

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        import apprise  # only those who notify wait for it to load

        logger = logging.getLogger("apprise")  # its lines hold parts of URLs, such as ntfy's topic
        logger.propagate, logger.handlers = False, logger.handlers or [logging.NullHandler()]
        if apprise.Apprise.instantiate(text := url.get_secret_value().strip()) is None:
            raise ValueError(
                "Apprise cannot use this URL. It must name a service and be whole, as ntfys://HOST/TOPIC is; "
                "`apprise --dry-run -vv -b test URL` says more"
            )
        return SecretStr(text)


class Mqtt(Document):
    host: str
    port: Integer = Field(default=1883, ge=1, le=65535)
    username: str | None = Field(default=None, max_length=1024)
    password: SecretStr | None = Field(default=None, max_length=1024)
    tls: bool = False
    prefix: Id = "vlmstream"
    discovery_prefix: str = Field(default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$", max_length=256)

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str) -> str:
        if not re.fullmatch(
            r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", host.strip()
        ):
            raise ValueError("must be a name or an address alone, without mqtt:// or a port")
        return host.strip()
