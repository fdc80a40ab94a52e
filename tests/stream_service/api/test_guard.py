import socket

import httpx
import pytest
from starlette.responses import Response
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stream_service.api.guard import Guard
from stream_service.settings.model import Settings
from tests.support.service import next_event


@pytest.mark.parametrize(
    ("host", "origin", "allowed"),
    [
        ("127.0.0.1:8000", None, True),
        ("localhost:8000", "http://localhost:8000", True),
        ("[::1]:8000", "http://[::1]:8000", True),
        ("cameras.example", "https://cameras.example", True),
        ("localhost:8000", "https://home.example", True),
        ("localhost:8000", "http://localhost:3000", False),
        ("localhost:8000", "https://other.example", False),
        ("localhost:8000", "null", False),
        ("other.example:8000", "http://other.example:8000", False),
        ("localhost.other.example", None, False),
        ("192.0.2.1:8000", None, False),
    ],
)
def test_foreign_hosts_and_origins_are_refused_on_http_and_websocket(server, host, origin, allowed):
    for path in ("/", "/healthz", "/v1/streams"):
        response = server.http.get(path, headers={"Host": host} | ({"Origin": origin} if origin else {}))
        assert response.status_code == (200 if allowed else 403)
    # The name goes only into the header: the connection is to the test's own server.
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as ours:
        try:
            with connect(
                f"ws://{host}/v1/streams/guarded/ws", sock=ours, origin=origin, proxy=None
            ) as opened:
                outcome = next_event(opened, "status")["type"]
        except InvalidStatus as refusal:
            outcome = refusal.response.status_code
    assert outcome == ("status" if allowed else 403)


def test_an_allowed_page_can_read_the_replies(server):
    headers = {"Origin": "https://home.example", "Access-Control-Request-Method": "PUT"}
    response = server.http.options("/v1/streams/a", headers=headers)
    assert response.headers["access-control-allow-origin"] == "https://home.example"


@pytest.mark.parametrize(("host", "status"), [("192.0.2.1:8000", 200), ("other.example", 403), ("[", 403)])
async def test_on_a_network_any_bare_address_is_ours(host, status):
    transport = httpx.ASGITransport(Guard(Response(), Settings(host="0.0.0.0")))
    async with httpx.AsyncClient(transport=transport) as client:
        assert (await client.get("http://localhost/", headers={"Host": host})).status_code == status
