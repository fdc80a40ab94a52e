"""Teaching with fake models: restarts, files, unfamiliar pictures and limits."""

import json

import numpy as np
import pytest

from tests.stream_service.api.test_examples import EXAMPLES, GATE, ask, data_url, teach, watching, yard
from tests.support.pictures import decode, encode, flat, looks_like, write_clip
from tests.support.service import next_event, serving, vlmstream
from tests.support.walkers import scene

FILE_EXAMPLES = "[{image: pictures/shut.png, value: no}, {image: pictures/open.png, value: yes}]"


@pytest.fixture(scope="module")
def fake_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("fake") / "log", fake=True) as server:
        yield server


def write_pictures(folder):
    (folder / "pictures").mkdir()
    for state, name in enumerate(("shut", "open")):
        (folder / "pictures" / f"{name}.png").write_bytes(encode(yard(state)))


def test_examples_are_in_use_from_the_first_result_after_a_restart(tmp_path):
    with serving(tmp_path / "log", fake=True) as server:
        server.http.put("/v1/streams/yard", json={"queries": [GATE]})
        for state in (0, 1):
            teach(server, bool(state), yard(state))
    with serving(tmp_path / "log", "--model", "another", fake=True, ready=False) as server:
        with server.socket("yard") as socket:
            result = ask(socket, yard(1))
        assert (result["taught"], result["value"]) == (True, True)
    remote = ["--model", "m", "--model-url", "http://127.0.0.1:1/v1"]
    with serving(tmp_path / "log", *remote, fake=True) as server:
        listed = server.http.get(EXAMPLES).json()
        assert "cannot be taught" in listed["unavailable"] and len(listed["examples"]) == 2
        refusal = server.http.post(EXAMPLES, json={"value": True, "image_url": data_url(yard(0))})
        assert refusal.json()["error"]["message"] == listed["unavailable"]


def test_an_unfamiliar_frame_is_suggested_until_it_is_labelled(tmp_path):
    limit = {"VLMSTREAM_MAX_EXAMPLES": "4"}
    with serving(tmp_path / "log", fake=True, env=limit) as server, watching(server) as socket:
        for state in (0, 1):
            teach(server, bool(state), yard(state))
        moved = yard(2, seed=1)
        result = ask(socket, moved)
        assert result["unfamiliar"] and 0.4 <= result["probability"] <= 0.6
        for _ in range(40):  # it outlasts the recent frames
            ask(socket, yard(0))
        (suggestion,) = server.http.get(EXAMPLES).json()["suggestions"]
        assert looks_like(decode(server.http.get(suggestion["picture"]).content), moved, 20)
        teach(server, True, frame=suggestion["frame"])
        result = ask(socket, moved)
        assert (result["value"], result["unfamiliar"]) == (True, False)

        teach(server, True, yard(0))
        listed = server.http.get(EXAMPLES).json()
        assert listed["suggestions"] == []
        assert [warning[:30] for warning in listed["warnings"]] == ["Examples 1 and 4 look the same"]
        assert "max_examples" in server.http.post(EXAMPLES, json={"value": True}).json()["error"]["message"]


def test_the_settings_examples_count_from_their_file(tmp_path):
    write_pictures(tmp_path)
    query = f"{{id: gate, kind: yes_no, prompt: Is it open, examples: {FILE_EXAMPLES}}}"
    (file := tmp_path / "settings.yaml").write_text(f"streams:\n  yard:\n    queries: [{query}]\n")
    with serving(tmp_path / "log", "--config", file, fake=True) as server, server.socket("yard") as socket:
        assert [ask(socket, yard(state))["value"] for state in (1, 0)] == [True, False]
        first, _ = server.http.get(EXAMPLES).json()["examples"]
        assert first["fixed"] and server.http.delete(first["picture"]).status_code == 400
        server.http.put("/v1/streams/yard", json={"queries": server.stream("yard")["queries"]})
        assert ask(socket, yard(1))["taught"]


def test_watch_is_taught_by_its_queries_file(tmp_path):
    write_pictures(tmp_path)
    write_clip(clip := tmp_path / "clip.mp4", [yard(state) for state in (1, 0, 1)], rate=1)
    (file := tmp_path / "q.yaml").write_text(
        f"- {{kind: yes_no, prompt: Is it open, examples: {FILE_EXAMPLES}}}"
    )
    lines = vlmstream("watch", clip, "--queries", file, fake=True).stdout.splitlines()
    assert [(r["taught"], r["value"]) for r in map(json.loads, lines)] == [
        (True, v) for v in (True, False, True)
    ]

    (tmp_path / "pictures" / "open.png").write_text("no picture")
    run = vlmstream("watch", clip, "--queries", file, fake=True)
    assert run.returncode == 2 and "open.png cannot be read" in run.stderr
    (tmp_path / "pictures" / "open.png").unlink()
    assert "there is no example image" in vlmstream("watch", clip, "--queries", file, fake=True).stderr


def test_a_query_with_each_is_taught_by_its_objects_crops(fake_server):
    server, pair = fake_server, scene((30, 40), (130, 40))  # a red figure and a green one
    figures = {"id": "figures", "kind": "detect", "prompt": "figure"}
    red = GATE | {"prompt": "Is it red?", "each": "figures"}

    def answers(picture):
        """Shows a picture until both figures have been asked about, and returns the last frame's objects."""
        for _ in range(4):
            socket.send(encode(picture))
            while (event := next_event(socket, "result"))["query"] != "gate":
                pass
        return event["frame"], sorted(event["value"], key=lambda found: found["x_min"])

    with server.put("yard", queries=[figures, red]), server.socket("yard") as socket:
        frame, (left, right) = answers(pair)
        for body, status in [({}, 400), ({"object": 99}, 404)]:
            refusal = server.http.post(EXAMPLES, json={"value": True, "frame": frame, **body})
            assert (refusal.status_code, refusal.json()["error"]["param"]) == (status, "object")
        example = teach(server, True, frame=frame, object=left["id"])
        crop = decode(server.http.get(example["picture"]).content)
        assert crop.shape[1] < 40 and crop[..., 0].mean() > crop[..., 1].mean() + 40
        teach(server, False, frame=frame, object=right["id"])

        _, found = answers(pair)
        assert [(f["value"], f["taught"], f["unfamiliar"]) for f in found] == [
            (True, True, False),
            (False, True, False),
        ]
        assert found[0]["untaught"]["value"] == left["value"]

        server.http.delete(EXAMPLES)
        for value, shade in [(True, 0), (False, 12)]:  # two blue crops, which no figure is like
            teach(server, value, flat(0) + np.uint8([shade, 0, 255]))
        ruled = red | {"alert": {"min_probability": 0.3}}
        server.http.put("/v1/streams/yard/queries/gate", json=ruled).raise_for_status()
        _, found = answers(pair)
        assert all(each["unfamiliar"] and each["probability"] > 0.3 for each in found)
        assert server.stream("yard")["alerting"] == []
        (suggestion,) = server.http.get(EXAMPLES).json()["suggestions"]
        assert decode(server.http.get(suggestion["picture"]).content).shape[1] < 40
        teach(server, True, frame=suggestion["frame"], object=suggestion["object"])
        assert server.http.get(EXAMPLES).json()["suggestions"] == []


def test_a_change_where_all_the_examples_agree_is_unfamiliar(fake_server):
    def shelf(*bottles):
        picture = yard(0)
        for left in bottles:
            picture[32:112, left : left + 16] = (20, 60, 250)
        return picture

    with watching(fake_server) as socket:
        for value, picture in [(False, shelf(16, 64, 96)), (True, shelf(64, 96))] * 2:
            teach(fake_server, value, picture)
        assert not ask(socket, shelf(16, 64, 96))["unfamiliar"]
        result = ask(socket, shelf(16, 64))
        assert result["value"] or result["unfamiliar"]
