"""Turns exceptions into HTTP errors, which all have OpenAI's shape."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from stream_service.api.roles import error_for, role_of
from stream_service.errors import InputError

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "sender_busy": 409,
    "stale": 412,
    "busy": 429,
}
_STATUS |= dict.fromkeys(("offline", "not_ready", "engine_failed", "model_failed"), 503)
_STATUS["storage_failed"] = 507
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_TYPE = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


def error_body(status: int, code: str, message: str, param: str | None = None) -> dict[str, object]:
    kind = _TYPE.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"code": code, "message": message, "type": kind, "param": param}}


def error_json(error: InputError) -> dict[str, object]:
    return error_body(_STATUS.get(error.code, 400), error.code, str(error), error.param)


def _error_response(error: InputError) -> JSONResponse:
    status = _STATUS.get(error.code, 400)
    return JSONResponse(error_json(error), status, _HEADERS.get(status))


async def refuse(error: InputError, scope: Scope, receive: Receive, send: Send) -> None:
    """Sends the error from a middleware, in reply to an HTTP request or to a WebSocket's handshake."""
    response = _error_response(error)
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).send_denial_response(response)
    else:
        await response(scope, receive, send)


def _status_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse(error_body(status, HTTPStatus(status).name.lower(), message), status, headers)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def refused(request: Request, error: InputError) -> JSONResponse:
        return _error_response(error_for(role_of(request), error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> JSONResponse:
        message = f"{request.method} {request.url.path[:200]}: {error.detail}"
        return _status_response(error.status_code, message, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def disconnected(_: Request, __: ClientDisconnect) -> JSONResponse:
        return _status_response(400, "the caller has left")

    @app.exception_handler(Exception)
    async def failed(_: Request, __: Exception) -> JSONResponse:
        return _status_response(500, "the service failed; its log has the cause")
