"""The application: its routes, behind the guard."""

from dataclasses import asdict
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engine.process.parent import EngineProcess
from stream_service.alerts.archive import Archive
from stream_service.api.alerts import alert_routes, is_signed_link
from stream_service.api.errors import error_body, install_error_handlers
from stream_service.api.guard import Guard
from stream_service.api.key import Key, KeyCheck, session_routes
from stream_service.api.moondream import moondream_routes
from stream_service.api.openai import openai_routes
from stream_service.api.page import PageFiles
from stream_service.api.sockets import socket_routes
from stream_service.api.streams import stream_routes
from stream_service.api.whip import whip_routes
from stream_service.scheduling.hub import Hub
from stream_service.settings.model import Settings

_HEALTH_FIELDS = ("model", "device", "dtype", "kernels", "shortcuts", "pipeline", "random_weights", "tile")


def create_app(settings: Settings, hub: Hub, engine: EngineProcess, archive: Archive) -> FastAPI:
    app = FastAPI(
        openapi_url=None,  # its pages load scripts from other hosts
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    files = PageFiles()

    @app.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        if info := engine.info:
            facts = {name: getattr(info, name) for name in _HEALTH_FIELDS}
            detector = None if info.locates else settings.detector
            more = {"detector": detector, "target_ms": settings.target_ms, "storage": archive.failure}
            return JSONResponse(
                {"status": "ready", **facts, "tiles": info.tiles, "draft": info.draft, **more}
            )
        progress = asdict(engine.progress)
        stage = progress.pop("stage")
        status = "recovering" if engine.has_been_ready else stage
        error = error_body(503, status, f"the model is not ready: {engine.last_fault or status}")
        return JSONResponse({"status": status, "model": settings.model, **progress, **error}, 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(hub.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    key = Key(settings.api_key.get_secret_value(), settings.port) if settings.api_key else None
    app.include_router(session_routes(key))
    app.include_router(stream_routes(hub))
    app.include_router(alert_routes(archive))
    app.include_router(whip_routes(hub, settings.public_url))
    app.include_router(socket_routes(hub))
    app.include_router(openai_routes(hub, settings.model))
    app.include_router(moondream_routes(hub))
    app.mount("/static", files)
    install_error_handlers(app)
    if key:  # the last added is outermost: a browser's preflight carries no key
        app.add_middleware(KeyCheck, key=key, is_signed=partial(is_signed_link, archive=archive))
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.origins,
        allow_credentials=True,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["Location", "X-Frame", "X-Frame-Time"],
    )
    app.add_middleware(Guard, settings=settings)
    return app
