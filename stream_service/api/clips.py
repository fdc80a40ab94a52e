"""`/v1/alerts/{id}/clip`: an alert's video."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import FileResponse

from stream_service.storage.clips import ClipStore, no_such_clip


def clip_routes(clips: ClipStore) -> APIRouter:
    router = APIRouter(prefix="/v1/alerts")

    @router.api_route("/{alert_id}/clip", methods=["GET", "HEAD"])
    async def clip(alert_id: str) -> FileResponse:
        file = await clips.wait_for(alert_id)
        try:
            stat = await asyncio.to_thread(file.stat)
        except FileNotFoundError:
            raise no_such_clip() from None
        return FileResponse(  # which answers range requests
            file,
            headers={"Cache-Control": "private, max-age=86400"},
            media_type="video/mp4",
            filename=file.name,
            stat_result=stat,
            content_disposition_type="inline",
        )

    return router
