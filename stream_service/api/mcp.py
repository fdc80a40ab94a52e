"""`/mcp`: the Model Context Protocol over streamable HTTP, for agents."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from stream_service.api.roles import Role, role_of
from stream_service.app.backend import Backend
from stream_service.app.front import Front

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer


class _McpResponse(Response):
    """Lets the SDK read the request and reply. No session is kept, so a restart disturbs no agent."""

    def __init__(self, server: "MCPServer", most_bytes: int) -> None:
        from mcp.server.transport_security import TransportSecuritySettings

        super().__init__()
        unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)  # `Guard` has checked
        server.streamable_http_app(
            stateless_http=True, transport_security=unchecked, max_request_body_size=most_bytes
        )
        self._manager = server.session_manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._manager.run():
            await self._manager.handle_request(scope, receive, send)


def mcp_routes(backend: Backend, front: Front) -> APIRouter:
    router = APIRouter()
    servers: dict[Role, MCPServer] = {}

    @router.post("/mcp")
    async def mcp(request: Request) -> Response:
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise HTTPException(415, "an MCP message's Content-Type must be application/json")
        if (role := role_of(request)) not in servers:
            # Importing the SDK takes half a second, which neither a start nor the cameras should wait for.
            tools = await asyncio.to_thread(import_module, "stream_service.api.mcp_tools")
            servers[role] = tools.tool_server(backend, front, role)
        return _McpResponse(servers[role], backend.limits.max_json_bytes)

    return router
