"""WebRTC ingest, with aiortc and FFmpeg as the clients."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import whip
from tests.support.pictures import QUARTERS, encode, flat, looks_like
from tests.support.service import next_event, next_state
from tests.support.waiting import wait_for
from tests.support.whip import SDP, whip_client

pytestmark = pytest.mark.peers

PICTURE = QUARTERS.repeat(4, 0).repeat(4, 1)


@pytest.mark.parametrize("codec", ["VP8", "H264"])
def test_a_clients_pixels_reach_the_engine(server, codec):
    with server.put("peer"), server.socket("peer") as socket, whip_client(PICTURE, codec=codec) as client:
        session = client.publish(server, "peer")
        first, *_, last = [next_event(socket, "result") for _ in range(4)]
        assert looks_like(server.snapshot("peer"), PICTURE)
        assert server.has_seen(last, PICTURE)
        ticks = (last["rtp_timestamp"] - first["rtp_timestamp"]) % 2**32
        assert ticks == pytest.approx(90_000 * (last["pts"] - first["pts"])) and ticks > 0

        client.camera.picture = flat(70, 96, 160)
        wait_for(lambda: looks_like(server.snapshot("peer"), flat(70, 96, 160)))

        assert server.http.delete(f"{session}x").status_code == 404
        assert server.http.delete(session).status_code == 200
        assert next_state(socket, "offline")["reason"] == "the sender left"
        assert server.http.delete(session).status_code == 404


@pytest.mark.parametrize("profile", ["main", "high"])
def test_ffmpegs_own_muxer_gets_answers(fake_server, tmp_path, profile):
    (tmp_path / "a.png").write_bytes(encode(PICTURE))
    program, url = Path(whip.__file__).with_name("whip_muxer.py"), f"{fake_server.url}/v1/streams/ffmpeg/whip"
    with (
        fake_server.put("ffmpeg"),
        subprocess.Popen([sys.executable, program, url, profile, tmp_path / "a.png"]) as sender,
    ):
        try:
            wait_for(lambda: fake_server.stream("ffmpeg")["latest"] or sender.poll() is not None)
            assert sender.poll() is None and looks_like(fake_server.snapshot("ffmpeg"), PICTURE)
        finally:
            sender.kill()


def test_one_sender_at_a_time(fake_server):
    with whip_client(PICTURE) as first, whip_client(PICTURE) as second, fake_server.socket("peer") as socket:
        first.publish(fake_server, "peer")
        busy = fake_server.http.post("/v1/streams/peer/whip", content=second.offer, headers=SDP)
        assert (busy.status_code, busy.json()["error"]["code"]) == (409, "sender_busy")
        socket.send(encode(PICTURE))
        assert next_event(socket, "error")["code"] == "sender_busy"
        fake_server.wait_for_state("peer", "live")
        first.run(first.peer.close())
        next_state(socket, "offline")
        second.publish(fake_server, "peer")
        next_state(socket, "live")


def test_idle_peers_and_those_that_never_connect_are_closed(fake_server):
    with (
        whip_client(PICTURE) as idle,
        whip_client(PICTURE) as absent,
        fake_server.put("idle"),
        fake_server.put("absent"),
    ):
        assert fake_server.http.post("/v1/streams/absent/whip", content=absent.offer, headers=SDP).is_success
        idle.publish(fake_server, "idle")
        fake_server.wait_for_state("idle", "live")
        idle.camera.picture = None
        assert "stopped sending" in fake_server.wait_for_state("idle", "offline")["reason"]
        assert "check that UDP" in fake_server.wait_for_state("absent", "offline")["reason"]
        wait_for(lambda: idle.peer.connectionState == "closed")
        wait_for(lambda: not any(worker.net_connections("udp") for worker in fake_server.workers()))


def test_media_is_received_only_where_http_is(fake_server):
    with whip_client(PICTURE) as client:
        reply = fake_server.http.post("/v1/streams/peer/whip", content=client.offer, headers=SDP)
        assert set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) \d+ typ (\w+)", reply.text)) == {
            ("127.0.0.1", "host")
        }
        fake_server.http.delete(reply.headers["Location"])


def test_what_is_no_offer_names_the_cause_and_leaves_no_stream(fake_server):
    with whip_client(PICTURE) as client:
        only_av1 = client.offer.replace("VP8/", "AV1/")
        for body, headers, status, cause in [
            (client.offer, {"Content-Type": "text/plain"}, 415, "application/sdp"),
            ("", SDP, 400, "no video"),
            ("v=0\r\nm=video\r\n", SDP, 400, "cannot be used"),
            (only_av1, SDP, 400, "VP8 or H.264"),
        ]:
            refusal = fake_server.http.post("/v1/streams/bad/whip", content=body, headers=headers)
            assert refusal.status_code == status and cause in refusal.json()["error"]["message"]
    assert fake_server.http.get("/v1/streams/bad").status_code == 404


def test_unread_audio_and_video_pile_up_nowhere(fake_server):
    def resident_mb_at(frame, sound_s):
        wait_for(lambda: client.microphone.seconds >= sound_s)
        wait_for(lambda: fake_server.stream("peer")["counters"]["frames_received"] >= frame)
        return (
            sum(
                p.memory_info().rss for p in [psutil.Process(fake_server.process.pid), *fake_server.workers()]
            )
            / 1e6
        )

    rare = [{"id": "q", "kind": "yes_no", "prompt": "Is it?", "max_fps": 1}]
    with fake_server.put("peer", queries=rare), whip_client(PICTURE, audio=True) as client:
        client.publish(fake_server, "peer")
        # Kept, these 150 frames would be 11 MB, and these 45 s of sound 9 MB.
        early = resident_mb_at(90, 15)
        assert resident_mb_at(240, 60) - early < 5
        stream = fake_server.stream("peer")
    assert stream["counters"]["frames_received"] - stream["latest"]["q"]["frame"] < 5 * 30
    assert stream["counters"]["results"] < 0.1 * stream["counters"]["frames_received"]
