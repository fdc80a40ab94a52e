"""`/v1/mode` and `/v1/arming`: the service's mode, and which rules are armed."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request

from stream_service.alerts.arming import Arming
from stream_service.api.transfer import read_body
from stream_service.app.front import Front
from stream_service.queries.rule import Rule
from stream_service.queries.schedule import Mode
from stream_service.settings.model import Settings
from stream_service.validation import Document, parse_json, validate


class ModeChoice(Document):
    mode: Mode


def mode_routes(settings: Settings, front: Front) -> APIRouter:
    router, arming = APIRouter(prefix="/v1"), Arming(settings.timezone)
    front.mode.follow(arming.set_mode)

    @router.get("/mode")
    async def get_mode() -> dict[str, str]:
        return {"mode": front.mode.value}

    @router.put("/mode")
    async def put_mode(request: Request) -> dict[str, str]:
        written = parse_json(await read_body(request, settings), "bad_request")
        await front.mode.set(mode := validate(ModeChoice, written, "bad_request").mode)
        return {"mode": mode}

    @router.get("/arming")
    async def get_arming() -> dict[str, Any]:
        rules = [
            {"stream": stream.id, "query": query.id, **describe(rule)}
            for stream in front.streams.summaries.values()
            for query in stream.config.queries
            if (rule := query.alert) and (rule.during or rule.modes)
        ]
        zone = settings.timezone or datetime.now(UTC).astimezone().tzname()
        return {"mode": arming.mode, "timezone": str(zone), "rules": rules}

    def describe(rule: Rule) -> dict[str, Any]:
        until = arming.next_change(rule)
        return {"armed": arming.is_armed(rule), "until": until and until.isoformat()}

    return router
