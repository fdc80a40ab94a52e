"""A client for the service under test."""

import asyncio
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect

from stream_service.errors import InputError

_TIMEOUT_S = 60.0
_READ = ("process_", "vlmstream_device_busy", "vlmstream_restarts", "vlmstream_patches", "vlmstream_cores")


class MetricsSample(NamedTuple):
    """The values of `/metrics` at one time."""

    time: float
    values: dict[str, dict[str, float]]  # by metric, and by its one label's value

    def total(self, metric: str) -> float:
        return sum(self.values.get(metric, {}).values())

    def since(self, earlier: "MetricsSample", metric: str) -> Counter[str]:
        grown = Counter(self.values.get(metric, {}))
        grown.subtract(Counter(earlier.values.get(metric, {})))
        return grown


class Service:
    """A client of the service. It ignores the environment's proxy, which would be timed too."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._tls = ssl.create_default_context()
        self.http = httpx.AsyncClient(
            base_url=self.url, headers=self._headers, verify=self._tls, trust_env=False, timeout=_TIMEOUT_S
        )

    def socket(self, stream: str, *, tracks: bool = False) -> connect:
        return connect(
            f"ws{self.url.removeprefix('http')}/v1/streams/{stream}/ws{'?tracks=true' * tracks}",
            additional_headers=self._headers,
            ssl=self._tls if self.url.startswith("https") else None,
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=_TIMEOUT_S,
            close_timeout=1,
        )

    async def facts(self, inform: Callable[[str], None]) -> dict[str, Any]:
        """Returns the reply of `/healthz`, once that is ready. Raises InputError or ConnectionError."""
        try:
            if (reply := await self.http.get("/v1/streams")).status_code == 401:
                raise InputError("unauthorized", "the service wants its key: set VLMSTREAM_API_KEY")
            shown = None
            while (reply := await self.http.get("/healthz")).status_code == 503:
                if shown != (shown := reply.json()["status"]):
                    inform(f"Waiting for the service, which is {shown}")
                await asyncio.sleep(0.2)
            return dict(reply.raise_for_status().json())
        except httpx.TransportError as error:
            raise ConnectionError(f"cannot reach {self.url}: {error or type(error).__name__}") from None
        except (httpx.HTTPStatusError, ValueError, LookupError, TypeError):
            message = f"{self.url} does not answer like vlmstream: {reply.status_code} {reply.text[:200]!r}"
            raise InputError("bad_settings", message) from None

    async def delete(self, url: httpx.URL | str) -> None:
        """Cleans up after a run. It ignores a failure, since the service may be gone."""
        with suppress(httpx.HTTPError):
            await self.http.delete(url, timeout=2)

    async def sample(self) -> MetricsSample | None:
        with suppress(httpx.HTTPError, ValueError):
            text = (await self.http.get("/metrics")).raise_for_status().text
            # Parsing it all would make the generator late.
            wanted = "".join(line for line in text.splitlines(keepends=True) if line.startswith(_READ))
            values: dict[str, dict[str, float]] = {}
            for family in text_string_to_metric_families(wanted):
                for sample in family.samples:
                    values.setdefault(sample.name, {})[" ".join(sample.labels.values())] = sample.value
            return MetricsSample(time.monotonic(), values)
        return None


class StreamLost(Exception):
    """A stream cannot go on."""


def accepted(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise StreamLost(f"the service refused it with {reply.status_code}: {reply.text[:300]}")
    return reply
