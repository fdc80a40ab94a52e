"""Search by meaning, on the fake search model, which knows colours."""

import json

import httpx

from tests.support.fake_models import scene
from tests.support.pictures import decode, encode, looks_like
from tests.support.remembering import raise_alert, search, show
from tests.support.service import serving
from tests.support.waiting import wait_for


def test_a_remembered_moment_is_found_and_asked_about_until_its_camera_is_removed(fake_server):
    http = fake_server.http
    with fake_server.put("porch", name="Porch", queries=[], remember=True) as stream:
        match = show(fake_server, "porch", "green")
        assert stream["remember"] and (match["stream_name"], match["alert"]) == ("Porch", None)
        assert looks_like(decode(http.get(match["picture"]).content), scene("green"))
        assert search(fake_server, "a green van", since=match["time"]) == [match]
        for scope in ({"until": match["time"]}, {"stream": "other"}):
            assert search(fake_server, "a green van", **scope) == []
        assert search(fake_server, "a van") == []
        asked = http.post("/v1/alerts/ask", json={"prompt": "Is it day?", "text": "green"})
        (line,) = map(json.loads, asked.text.splitlines())
        assert line.items() > match.items() and line["answer"] is False
    assert search(fake_server, "green") == [] and http.get(match["picture"]).status_code == 404


def test_alerts_and_moments_outlast_a_restart_with_another_model_and_can_be_deleted(tmp_path):
    def model():
        return server.http.get("/v1/search/model").json()

    with serving(tmp_path / "log", fake=True, key="k", env={"VLMSTREAM_API_KEY": "k"}) as server:
        earlier = raise_alert(server, "shed", "blue")
        for bad in ({"text": " "}, {"text": "a" * 501}, {"text": "a", "limit": 201}, {"txt": "a"}):
            assert server.http.get("/v1/search", params=bad).is_client_error
        assert model()["state"] == "idle" and not list(tmp_path.rglob("moments.*"))
        assert [(each["alert"], each["time"]) for each in search(server, "blue")] == [
            (earlier["id"], earlier["time"])
        ]
        for stream in ("door", "yard", "gate"):
            server.http.put(f"/v1/streams/{stream}", json={"remember": True})
        moments = [show(server, stream, "red") for stream in ("door", "yard", "gate")]
        for link in (moments[0]["picture"], search(server, "blue")[0]["picture"]):
            assert httpx.get(link, trust_env=False).headers["Content-Type"] == "image/jpeg"
            assert httpx.get(f"{link}0", trust_env=False).status_code == 401
        later = raise_alert(server, "door", "red")
        wait_for(lambda: later["id"] in [each["alert"] for each in search(server, "red")])

    with serving(tmp_path / "log", fake=True, env={"VLMSTREAM_SEARCH_MODEL": "wider"}) as server:
        wait_for(lambda: model()["state"] == "ready")  # for `remember`
        wait_for(
            lambda: len({each["stream"] for each in search(server, "red")}) == 3 and search(server, "blue")
        )
        both = {"prompt": "Is it day?", "text": "blue", "search": "person"}
        lines = map(json.loads, server.http.post("/v1/alerts/ask", json=both).text.splitlines())
        assert [line.get("alert") or line["id"] for line in lines] == [earlier["id"], later["id"]]
        for path in (f"alerts/{later['id']}", "streams/yard/moments", f"moments/{moments[2]['moment']}"):
            assert server.http.delete(f"/v1/{path}").status_code == 204
        assert search(server, "red") == [] and len(search(server, "blue")) == 1
        assert server.http.delete("/v1/streams/absent/moments").status_code == 404


def test_moments_are_kept_while_the_model_cannot_be_loaded(tmp_path):
    with serving(tmp_path / "log", fake=True, env={"VLMSTREAM_SEARCH_MODEL": "broken"}) as server:
        server.http.put("/v1/streams/door", json={"remember": True})
        with server.socket("door") as socket:
            socket.send(encode(scene("red")))
            wait_for(lambda: list(tmp_path.rglob("moments.sqlite3-wal")))
        assert "broken cannot be loaded" in server.http.get("/v1/search?text=red").json()["error"]["message"]
    with serving(tmp_path / "log", fake=True) as server:
        assert wait_for(lambda: search(server, "red"))[0]["stream"] == "door"
