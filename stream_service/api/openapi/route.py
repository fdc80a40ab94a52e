"""`GET /openapi.json`."""

import asyncio
import json
from functools import cache

from fastapi import APIRouter, Response


@cache
def _text() -> str:
    from stream_service.api.openapi.document import document  # a start need not wait for its types

    return json.dumps(document())


def openapi_routes() -> APIRouter:
    router = APIRouter()

    @router.get("/openapi.json")
    async def description() -> Response:
        return Response(await asyncio.to_thread(_text), media_type="application/json")

    return router
