"""Posts an outbox's events to one webhook."""

import asyncio
import hmac
import json
from functools import partial
from typing import NoReturn

import httpx

from stream_service.alerts.delivery import AlertOutbox, Down, failure_of, keep_sending
from stream_service.events import AlertEvent
from stream_service.settings.targets import Webhook

TIMEOUT_S = 10.0


class WebhookSender:
    def __init__(self, webhook: Webhook, outbox: AlertOutbox) -> None:
        self._webhook, self._outbox = webhook, outbox

    async def run(self) -> NoReturn:
        async with httpx.AsyncClient(timeout=None) as http:
            name = f"the webhook at {self._webhook.host}"
            await keep_sending(self._outbox, self._webhook.key, name, partial(self._post, http))

    async def _post(self, http: httpx.AsyncClient, event: AlertEvent) -> None:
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
                http.stream("POST", url, content=body, headers=headers) as reply,
            ):
                status = reply.status_code  # its body is never read
        except TimeoutError:
            raise Down(f"it did not answer within {TIMEOUT_S:g} s") from None
        except httpx.HTTPError as error:
            raise Down(f"it cannot be reached: {error or type(error).__name__}") from None
        if status >= 300:
            raise failure_of(status)
