"""Posts the stored outbox to one webhook: in order, and each event at least once."""

import asyncio
import hmac
import json
import logging
from contextlib import suppress
from typing import NoReturn

import httpx

from stream_service.alerts.delivery import send_unsent
from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.settings.targets import Webhook
from stream_service.storage.alerts import AlertStore

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0
FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 60.0


class _Down(Exception):
    """The receiver is down, so the next event would fail too."""


class WebhookSender:
    def __init__(self, webhook: Webhook, alerts: AlertStore) -> None:
        self._webhook, self._alerts = webhook, alerts
        self._trouble: str | None = None

    async def run(self) -> NoReturn:
        has_unsent, retry_s = self._alerts.has_unsent[self._webhook.key], FIRST_RETRY_S
        async with httpx.AsyncClient(timeout=None) as http:
            while True:
                has_unsent.clear()
                try:
                    self._log_trouble(await self._send_all(http))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(has_unsent.wait(), retry_s if self._trouble else None)
                except (_Down, InputError) as error:
                    self._log_trouble(str(error))
                    await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if self._trouble else FIRST_RETRY_S

    async def _send_all(self, http: httpx.AsyncClient) -> str | None:
        """Sends all that is unsent, and returns why if any was rejected."""
        rejection = None

        async def send(event: AlertEvent) -> bool:
            nonlocal rejection
            if (status := await self._post(http, event)) >= 300:
                rejection = f"it rejected an alert with {status}"
            return status < 300

        await send_unsent(self._alerts, self._webhook.key, send)
        return rejection

    async def _post(self, http: httpx.AsyncClient, event: AlertEvent) -> int:
        body = json.dumps(event).encode()
        headers = {"Content-Type": "application/json", "X-Vlmstream-Alert": event["id"]}
        if secret := self._webhook.secret:
            digest = hmac.new(secret.get_secret_value().encode(), body, "sha256").hexdigest()
            headers["X-Vlmstream-Signature"] = f"sha256={digest}"
        url = self._webhook.url.get_secret_value()
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                http.stream("POST", url, content=body, headers=headers) as reply,
            ):
                status = reply.status_code  # its body is never read
        except TimeoutError:
            raise _Down(f"it did not answer within {TIMEOUT_S:g} s") from None
        except httpx.HTTPError as error:
            raise _Down(f"it cannot be reached: {error or type(error).__name__}") from None
        if status >= 500 or status in (408, 429):
            raise _Down(f"it answered {status}")
        return status

    def _log_trouble(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning(
                "the webhook at %s: %s; its alerts are kept and sent again", self._webhook.host, trouble
            )
        elif self._trouble and not trouble:
            log.info("the webhook at %s has all its alerts", self._webhook.host)
        self._trouble = trouble
