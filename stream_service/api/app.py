"""Builds the ASGI application from its routes and middleware."""

from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware

from stream_service.api.alerts import alert_routes
from stream_service.api.calls import exchange_opener
from stream_service.api.clips import clip_routes
from stream_service.api.errors import install_error_handlers
from stream_service.api.examples import example_routes
from stream_service.api.guard import Guard
from stream_service.api.key import KeyCheck, keys_of, session_routes
from stream_service.api.mcp import mcp_routes
from stream_service.api.mode import mode_routes
from stream_service.api.monitoring import monitoring_routes
from stream_service.api.moondream import moondream_routes
from stream_service.api.notify import notify_routes
from stream_service.api.openai import openai_routes
from stream_service.api.openapi.route import openapi_routes
from stream_service.api.overlay import overlay_routes
from stream_service.api.page import PageFiles
from stream_service.api.past import past_routes
from stream_service.api.results import result_routes
from stream_service.api.search import is_signed, search_routes
from stream_service.api.sharing import ShareCheck, share_routes
from stream_service.api.sockets import socket_routes
from stream_service.api.streams import stream_routes
from stream_service.api.whip import whip_routes
from stream_service.app.backend import Backend
from stream_service.app.front import Front
from stream_service.settings.model import Settings


def create_app(settings: Settings, backend: Backend, front: Front) -> FastAPI:
    app = FastAPI(
        openapi_url=None,  # FastAPI's documentation pages would load scripts from other hosts
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    files, store = PageFiles(), front.alerts

    @app.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    keys = keys_of(settings, front.signed_out)
    app.include_router(monitoring_routes(settings, backend, front))
    app.include_router(session_routes(keys))
    editor, examples = front.editor(backend), front.example_editor(backend)
    app.include_router(result_routes(front, settings.timezone))
    app.include_router(stream_routes(backend, editor, examples, front.shares))
    app.include_router(example_routes(backend, examples))
    app.include_router(alert_routes(front, settings.timezone))
    app.include_router(past_routes(backend, front))
    app.include_router(search_routes(front))
    app.include_router(notify_routes(settings))
    app.include_router(mode_routes(settings, front))
    app.include_router(clip_routes(store.clips))
    app.include_router(whip_routes(backend, editor, settings.public_url))
    app.include_router(socket_routes(backend, editor))
    app.include_router(overlay_routes(backend, front, files, settings.origins))
    app.include_router(share_routes(front, settings.public_url))
    chatting = {name: model.model for name, model in settings.models.items() if model.runner != "detector"}
    opener = exchange_opener(backend, settings)
    app.include_router(openai_routes(backend, opener, settings.model, chatting))
    app.include_router(moondream_routes(backend, opener))
    app.include_router(mcp_routes(backend, front))
    app.include_router(openapi_routes())
    app.mount("/static", files)
    install_error_handlers(app)
    # The last middleware added runs first. CORS must precede the key check, since a preflight has no key.
    app.add_middleware(KeyCheck, keys=keys, is_signed=partial(is_signed, front=front))
    app.add_middleware(ShareCheck, shares=front.shares)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.origins,
        allow_credentials=True,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["ETag", "Location", "X-Frame", "X-Frame-Time", "X-Total-Count"],
    )
    app.add_middleware(Guard, settings=settings)
    return app
