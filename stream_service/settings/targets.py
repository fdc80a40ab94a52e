"""Where alerts are sent. These come only from the settings file, never through the API."""

import hashlib
import re

import httpx
from pydantic import Field, SecretStr, field_validator

from stream_service.validation import Document, Id, Integer


class Webhook(Document):
    url: SecretStr  # for many receivers, knowing it is the login
    secret: SecretStr | None = Field(default=None, min_length=1)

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
