"""A socket sends frames until a WebRTC peer that asked to take over has video."""

import pytest
from aiortc import RTCSessionDescription

from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries
from tests.support.whip import SDP, whip_client

pytestmark = pytest.mark.peers


def test_a_socket_sends_until_the_peers_first_frame(tmp_path):
    def offer(query):
        return server.http.post(f"/v1/streams/cam/whip{query}", content=client.offer, headers=SDP)

    def answer_to_an_image():
        socket.send(encode(flat(10)))
        return next_event(socket, "result")["value"]

    with (
        serving(tmp_path / "log", fake=True) as server,
        server.socket("cam") as socket,
        whip_client(flat(250, 96, 128)) as client,
    ):
        set_queries(socket, {"kind": "yes_no", "prompt": "Is it bright?"})
        assert answer_to_an_image() is False
        assert offer("").status_code == 409

        never_connected = offer("?takeover=true").raise_for_status()
        assert offer("?takeover=true").status_code == 409
        assert answer_to_an_image() is False
        server.http.delete(never_connected.headers["Location"]).raise_for_status()
        assert server.stream("cam")["state"] == "live"

        client.run(
            client.peer.setRemoteDescription(RTCSessionDescription(offer("?takeover=1").text, "answer"))
        )
        assert next_event(socket, "result")["value"] is True
        socket.send(encode(flat(10)))
        assert next_event(socket, "error")["code"] == "sender_busy"
