"""`POST /v1/notify/test`: a test for each of the settings' notified services."""

import asyncio

from fastapi import APIRouter

from stream_service.alerts.notifications import NotifyTrial, send_trials
from stream_service.errors import InputError
from stream_service.settings.model import Settings


def notify_routes(settings: Settings) -> APIRouter:
    router, testing = APIRouter(), asyncio.Lock()

    @router.post("/v1/notify/test", response_model=None)
    async def test_notifications() -> dict[str, list[NotifyTrial]]:
        if testing.locked():  # each test takes a thread for each service
            raise InputError("busy", "a test is being sent already; try again")
        async with testing:
            return {"results": await send_trials(settings.notify)}

    return router
