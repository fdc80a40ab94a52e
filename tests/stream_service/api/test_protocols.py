"""Clients that stall or vanish."""

import socket
from contextlib import ExitStack, suppress

import pytest
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries
from tests.support.waiting import PATIENCE_S

PUT = b"PUT /v1/streams/a HTTP/1.1\r\nHost: 127.0.0.1\r\n"
PUT += b"Content-Type: application/json\r\nContent-Length: 9\r\n\r\n"
WHOLE = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"VLMSTREAM_REQUEST_TIMEOUT_S": "1.5"}
    with serving(tmp_path_factory.mktemp("protocols") / "log", env=env, fake=True) as server:
        yield server


def raw(server, data=b""):
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), PATIENCE_S)
    client.sendall(data)
    return client


def read_to_end(client):
    data = b""
    with suppress(ConnectionResetError):
        while more := client.recv(4096):
            data += more
    return data


def test_half_a_request_is_closed_and_an_idle_websocket_is_not(server):
    with ExitStack() as stack:
        idle = stack.enter_context(server.socket("idle"))
        halves = [
            stack.enter_context(raw(server, half)) for half in (b"", PUT[:30], PUT + b"{", WHOLE + b"GET /")
        ]
        assert [read_to_end(client)[:12] for client in halves] == [b"", b"", b"", b"HTTP/1.1 200"]
        set_queries(idle, {"kind": "caption"})
        idle.send(encode(flat(7)))
        assert next_event(idle, "result")["value"] == "level 7"


def test_headers_that_trickle_in_gain_no_time(server):
    with raw(server, b"GET / HTTP/1.1\r\nX: ") as client, pytest.raises(ConnectionError):
        client.settimeout(0.2)
        for _ in range(300):
            client.sendall(b"x")
            with suppress(TimeoutError):
                client.recv(1)


def test_half_a_request_leaves_no_traceback_at_sigterm(tmp_path):
    with ExitStack() as clients:
        with serving(tmp_path / "log", fake=True) as server:
            clients.enter_context(raw(server, PUT + b"{"))
            server.http.get("/healthz")  # by now the other request has reached its handler
        assert server.process.returncode == 0 and "ERROR" not in server.log.read_text()


def test_a_vanished_senders_reconnection_is_answered_and_a_present_sender_stays(server):
    protocol = ClientProtocol(parse_uri("ws://127.0.0.1/v1/streams/phone/ws"))
    protocol.send_request(protocol.connect())
    with raw(server, b"".join(protocol.data_to_send())) as vanished:
        while not protocol.events_received():
            protocol.receive_data(vanished.recv(1))
        protocol.send_binary(encode(flat(1)))
        vanished.sendall(b"".join(protocol.data_to_send()))  # from here on it reads and sends nothing
        server.wait_for_state("phone", "live")

        with server.socket("phone") as again, server.socket("phone") as rival:
            again.send(encode(flat(2)))
            set_queries(again, {"kind": "caption"})
            assert next_event(again, "result")["value"] == "level 2"
            rival.send(encode(flat(3)))
            assert next_event(rival, "error")["code"] == "sender_busy"
            again.send(encode(flat(4)))
            assert next_event(again, "result")["value"] == "level 4"
