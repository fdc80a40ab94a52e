"""Verified alerts on their way to a phone and a mailbox, from `serve` and from `watch`."""

import json

from tests.support.network import free_port
from tests.support.pictures import decode, encode, flat, write_clip
from tests.support.receivers import mail_receiver, ntfy_receiver
from tests.support.service import next_event, serving, vlmstream
from tests.support.waiting import wait_for
from tests.support.walkers import scene

MISFIRING = {
    "min_probability": 0,
    "clear_s": 0,
    "verify": {"model": "big", "prompt": "Anyone?", "retry_s": 1},
}
PERSON = {"id": "person", "kind": "yes_no", "prompt": "Is it?", "alert": MISFIRING}


def test_no_message_is_lost_to_a_kill_before_the_verdict_or_during_an_outage(tmp_path):
    ntfy, smtp = free_port(), free_port()
    notify = [f"ntfy://127.0.0.1:{ntfy}/secret-topic", f"mailto://127.0.0.1:{smtp}?from=a@b.example"]

    def start(verifier):
        settings = {"models": {"big": verifier}, "notify": notify, "data_dir": str(tmp_path / "data")}
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        return serving(tmp_path / "log", "--config", tmp_path / "settings.json", fake=True)

    with start("endless") as server:
        server.http.put(
            "/v1/streams/door", json={"name": "Front door", "queries": [PERSON]}
        ).raise_for_status()
        with server.socket("door") as socket:
            socket.send(encode(flat(200)))
            wait_for(lambda: list((tmp_path / "data/snapshots").glob("*.jpg")))
            assert server.http.get("/v1/alerts").json()["alerts"] == server.stream("door")["alerting"] == []
            server.process.kill()
    with start("org/big") as server:
        (alert,) = wait_for(lambda: server.http.get("/v1/alerts").json()["alerts"])
        assert alert["verified"] and server.stream("door")["alerting"] == ["person"]
        wait_for(lambda: "ntfy (notify 1): it cannot be reached" in server.log.read_text())
        trials = server.http.post("/v1/notify/test")
        assert [(each["service"], each["ok"]) for each in trials.json()["results"]] == [
            ("ntfy", False),
            ("E-Mail", False),
        ]
        assert "secret-topic" not in server.log.read_text() + trials.text
        server.process.kill()
    with ntfy_receiver(ntfy) as phone, mail_receiver(smtp) as mails, start("org/big") as server:
        wait_for(lambda: phone and mails)
        with server.socket("door") as socket:
            socket.send(encode(flat(20)))
            assert next_event(socket, "alert")["reason"] == "verifier"
    (message,), (mail,) = phone, mails
    assert message.title == mail["Subject"] == "Front door" and mail.pictures == [message.picture]
    assert decode(message.picture)[:32].mean() == 200


def watched(folder, pictures, rate, queries, **settings):
    (folder / "settings.json").write_text(
        json.dumps({"models": {"big": "org/big", "dead": "broken"}} | settings)
    )
    (folder / "queries.json").write_text(json.dumps(queries))
    flags = ["--config", folder / "settings.json", "--queries", folder / "queries.json", "--fps", rate]
    run = vlmstream("watch", write_clip(folder / "hall.mp4", pictures, rate), *flags, fake=True)
    assert run.returncode == 0, run.stderr
    return [event for event in map(json.loads, run.stdout.splitlines()) if event["type"] == "alert"]


def test_watch_verifies_a_recording_in_video_time_and_notifies(tmp_path):
    pictures, port = [flat(level) for level in (20, 20, 200, 200, 20, 20, 200)], free_port()
    with ntfy_receiver(port) as phone:
        alerts = watched(tmp_path, pictures, 1, [PERSON], notify=[f"ntfy://127.0.0.1:{port}/topic"])
    assert [(a["state"], a["pts"], a["verified"]) for a in alerts] == [
        ("started", 2, True),
        ("ended", 4, True),
        ("started", 6, True),
    ]
    assert [(message.title, decode(message.picture)[:32].mean() > 190) for message in phone] == [
        ("hall.mp4", True)
    ] * 2


def test_objects_and_crossings_are_verified(tmp_path):
    """Only the figure's own crop is bright enough for the rule."""
    crossing = {"crossing": "in", "verify": {"model": "dead", "timeout_s": 0.01}}
    bright = {"min_probability": 0.4, "verify": {"model": "big"}}
    queries = [
        {"id": "line", "kind": "detect", "prompt": "figure", "line": [[0.5, 1], [0.5, 0]], "alert": crossing},
        {"id": "bright", "kind": "yes_no", "prompt": "Is it?", "each": "line", "alert": bright},
    ]
    alerts = watched(tmp_path, [scene((x, 40)) for x in range(60, 121, 4)], 10, queries)
    assert [(a["query"], a["state"], a["verified"], a["object"]["id"]) for a in alerts] == [
        ("bright", "started", True, 1),
        ("line", "started", None, 1),
        ("line", "ended", None, 1),
    ]
