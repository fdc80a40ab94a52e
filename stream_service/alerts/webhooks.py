"""Posts the outbox's events to one webhook."""

import asyncio
import hmac
import json
from typing import NoReturn

import httpx

from stream_service.alerts.delivery import AlertSender, Down, failure_of
from stream_service.events import AlertEvent, HealthEvent
from stream_service.settings.targets import Webhook
from stream_service.storage.alerts import AlertStore

TIMEOUT_S = 10.0


class WebhookSender(AlertSender):
    """`place` is the webhook's place in the settings. Even its host may be a secret."""

    def __init__(self, webhook: Webhook, store: AlertStore, place: int = 1) -> None:
        super().__init__(store, webhook.key, f"webhook {place}", f"the webhook at {webhook.host}")
        self._webhook, self._http = webhook, httpx.AsyncClient(timeout=None)

    async def run(self) -> NoReturn:
        async with self._http:
            await super().run()

    async def deliver_health(self, events: list[HealthEvent]) -> None:
        for event in events:
            await self.deliver(event)

    async def deliver(self, event: AlertEvent | HealthEvent) -> None:
        body = json.dumps(event).encode()
        headers = httpx.Headers({"Content-Type": "application/json", "X-Vlmstream-Alert": event["id"]})
        headers.update({name: value.get_secret_value() for name, value in self._webhook.headers.items()})
        if secret := self._webhook.secret:
            digest = hmac.new(secret.get_secret_value().encode(), body, "sha256").hexdigest()
            headers["X-Vlmstream-Signature"] = f"sha256={digest}"
        url = self._webhook.url.get_secret_value()
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._http.stream("POST", url, content=body, headers=headers) as reply,
            ):
                status = reply.status_code  # its body is never read
        except TimeoutError:
            raise Down(f"it did not answer within {TIMEOUT_S:g} s") from None
        except httpx.HTTPError as error:
            raise Down("it cannot be reached") from error
        if status >= 300:
            raise failure_of(status)
