"""`/healthz` and `/metrics`."""

from types import SimpleNamespace
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_service.api.errors import error_body
from stream_service.app.backend import Backend, ModelHealth
from stream_service.app.front import Front
from stream_service.settings.model import Settings

_FACTS = (
    "model",
    "device",
    "dtype",
    "kernels",
    "graphs",
    "fallbacks",
    "shortcuts",
    "pipeline",
    "random_weights",
    "tile",
    "tiles",
    "draft",
)


def monitoring_routes(settings: Settings, backend: Backend, front: Front) -> APIRouter:
    router = APIRouter()
    ids = {name: config.model for name, config in settings.model_configs.items()}

    @router.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        health, replicas = backend.health(), backend.replicas()
        common: dict[str, Any] = {"status": health.status} | ({"replicas": replicas} if replicas else {})
        common["models"] = {model.name: _describe(model, ids[model.name]) for model in health.models}
        common["deliveries"] = await front.alerts.deliveries()
        if info := health.info:
            facts = {name: getattr(info, name, None) for name in _FACTS}  # other runners have only some
            facts["detector"] = None if info.locates else settings.detector
            facts |= {"target_ms": settings.target_ms, "storage": front.storage_failure}
            return JSONResponse(common | facts)
        progress = {"done_bytes": health.progress.done_bytes, "total_bytes": health.progress.total_bytes}
        error = error_body(
            503, health.status, f"the model is not ready: {health.last_fault or health.status}"
        )
        return JSONResponse({**common, "model": settings.model, **progress, **error}, 503)

    @router.get("/metrics")
    async def metrics() -> Response:
        families = await backend.metrics()
        collector: Any = SimpleNamespace(collect=lambda: families)
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _describe(model: ModelHealth, model_id: str) -> dict[str, Any]:
    info = model.info
    able = {"locates": info.locates if info else None, "teachable": info.has_features if info else None}
    return {**model.status._asdict(), "model": model_id, **able, "error": model.failure}
