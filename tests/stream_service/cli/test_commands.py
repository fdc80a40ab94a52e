import json
import os
import shutil
import signal
import socket
import subprocess
from xml.etree import ElementTree

import av
import psutil
import pytest

from tests.support.cameras import http_camera
from tests.support.network import free_port
from tests.support.oracle import Oracle, noise
from tests.support.pictures import decode, encode, flat, write_clip
from tests.support.service import FAKE_COMMAND, is_gone, next_event, serving, set_queries, vlmstream
from tests.support.waiting import wait_for


@pytest.fixture
def model(tiny_model):
    return ["--model", tiny_model, "--device", "cpu", "--dtype", "float32"]


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4", [flat(8 * index) for index in range(25)])


def results(run):
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_watch_drops_nothing_and_counts_max_fps_in_video_time(clip, tmp_path):
    (tmp_path / "q.yaml").write_text("- {id: rare, kind: caption, max_fps: 0.5, max_tokens: 2}")
    flags = ["--caption", "--ask", "A?", "--ask", "B?", "--yes-no", "C?", "--queries", tmp_path / "q.yaml"]
    frames = {}
    for result in results(vlmstream("watch", clip, *flags, "--fps", "2", "--no-pipeline", fake=True)):
        frames.setdefault(result["query"], []).append(result["frame"])
        assert result["pts"] == result["frame"] / 10
    every = [0, 5, 10, 15, 20]
    assert frames == {"rare": [0, 20], "caption": every, "ask": every, "ask-2": every, "yes_no": every}


def test_watch_writes_every_frame_and_shows_windows_those_between_answers(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [flat(140 + 4 * index) for index in range(25)])
    (tmp_path / "q.yaml").write_text("- {kind: ask, prompt: What moved, frames: 3, span_s: 0.8}")
    flags = ["--detect", "cat", "--queries", "q.yaml", "--out", "out.mp4"]
    found = results(vlmstream("watch", clip, *flags, fake=True, cwd=tmp_path))
    assert [r["frames"] for r in found if r["kind"] == "ask"] == [[2, 6, 10], [12, 16, 20]]
    assert [r["value"][0]["label"] for r in found if r["kind"] == "detect"] == ["cat"] * 3
    with av.open(tmp_path / "out.mp4") as video:
        frames = [
            (frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in video.decode(video=0)
        ]
    assert [time for time, _ in frames] == pytest.approx([index / 10 for index in range(25)])
    assert all(pixels.std() > 10 for _, pixels in frames)  # the clip's own frames are flat


def test_watch_times_alerts_by_the_video_and_writes_their_frames(clip, tmp_path):
    rule = "{min_probability: 0, for_s: 1.5, describe: yes}"
    (tmp_path / "q.yaml").write_text(f"- {{kind: yes_no, prompt: Is it, alert: {rule}}}")
    run = vlmstream("watch", clip, "--queries", "q.yaml", "--snapshots", "new", fake=True, cwd=tmp_path)
    *answers, alert = results(run)
    assert [answer["pts"] for answer in answers] == [0, 1, 2]
    assert (alert["type"], alert["state"], alert["frame"], type(alert["description"])) == (
        "alert",
        "started",
        20,
        str,
    )
    assert decode((tmp_path / alert["snapshot"]).read_bytes()).mean() == pytest.approx(160, abs=3)


def test_watch_live_ends_with_the_last_frame(clip):
    frames = [result["frame"] for result in results(vlmstream("watch", clip, "--live", fake=True))]
    assert frames == sorted(set(frames)) and frames[-1] == 24


def test_watch_an_image(model, tiny_model, tmp_path):
    (tmp_path / "a.png").write_bytes(encode(noise(3)))
    (result,) = results(vlmstream("watch", tmp_path / "a.png", "--yes-no", "Is it?", *model))
    oracle = Oracle(tiny_model)
    expected = oracle.probability_of_yes(oracle.inputs([noise(3)], result["asked"]))
    assert (result["probability"], result["pts"]) == (pytest.approx(expected, abs=1e-4), None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["watch", "absent.mp4"], "cannot read absent.mp4: No such file"),
        (["watch", "clip.mp4", "--fps", "-1"], "0 or more"),
        (["watch", "clip.mp4", "--fps", "nan"], "not a number"),
        (["watch", "clip.mp4", "--ask", ""], "needs a prompt"),
        (["watch", "clip.mp4", "--queries", "clip.mp4"], "clip.mp4 is not UTF-8"),
        (["watch", "clip.mp4", "--dtype", "int4"], "dtype must be one of"),
        (["watch", "clip.mp4", "--min-score", "0.3"], "add --detect"),
        (["watch", "clip.mp4", "--detect", "cat", "--min-score", "30"], "at most 1"),
        (["watch", ".", "--live"], "a folder of images"),
        (["watch", ".", "--out", "cut.jpg"], "one of the source's images"),
        (["watch", "clip.mp4", "--out", "clip.mp4"], "it is the source"),
        (["serve", "--source", "absent.mp4"], "there is no file absent.mp4"),
        (["bench", "--json", "absent/a.json"], "there is no folder absent"),
        (["bench", "--video", "cut.jpg"], "not a video of two frames"),
        (["eval", "."], "questions.jsonl: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_exits_with_2_and_names_the_cause(model, clip, arguments, message, in_process):
    clip.with_name("cut.jpg").write_bytes(encode(noise(0), "JPEG")[:-99])
    run = in_process(arguments[0], *model, *arguments[1:])
    assert (run.returncode, run.stdout) == (2, "") and message in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["watch", "clip.mp4", "--model", "./absent"], "cannot load the model './absent'"),
        (["watch", "clip.mp4", "--ask", "猫" * 600], "the model holds 512"),
        (["watch", "clip.mp4", "--detect", "cat", "--detector", "./absent"], "cannot load the detector"),
        (["watch", "cut.jpg"], "truncated"),
        (["serve", "--port", "0", "--model", "."], "lacks config.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_that_shows_once_the_model_starts_exits_with_2_too(model, clip, arguments, message):
    clip.with_name("cut.jpg").write_bytes(encode(noise(0), "JPEG")[:-99])
    run = vlmstream(arguments[0], *model, *arguments[1:], cwd=clip.parent, fake="cut.jpg" in arguments)
    assert (run.returncode, run.stdout) == (2, "") and message in run.stderr


def test_serve_plays_a_file_once_and_captions_it(clip, tmp_path):
    with serving(tmp_path / "log", "--source", clip, fake=True) as server:
        assert server.wait_for_state("source-1", "ended")["counters"]["frames_received"] == 25
        assert wait_for(lambda: server.stream("source-1")["latest"])["caption"]["pts"] <= 2.4


def test_doctor_tries_each_source_and_says_what_is_wrong(model, clip, tmp_path, in_process, monkeypatch):
    dead = f"rtsp://cam:secret@127.0.0.1:{free_port()}/live"
    (tmp_path / "a.json").write_text(
        json.dumps({"streams": {"a": {"source": str(clip)}, "b": {"source": dead}}})
    )
    monkeypatch.setattr("engine.checkup.is_downloaded", lambda _: False)
    run = in_process("doctor", "--config", tmp_path / "a.json", *model)
    lines = dict(line.split(": ", 1) for line in run.stdout.splitlines())
    assert (
        run.returncode == 1
        and [name for name in lines if name.startswith("FAILED")][-1] == "FAILED  stream b"
    )
    assert "refused" in lines["FAILED  stream b"] and "secret" not in run.stdout
    assert "64x48" in lines["ok      stream a"] and lines["ok      dtype"] == "float32"
    assert "that folder" in lines["ok      model"] and "on first use" in lines["ok      detector"]


def test_doctor_fails_models_that_cannot_be_loaded(tiny_model, tiny_detector, tmp_path, in_process):
    def failed(model, detector):
        run = in_process("doctor", "--model", model, "--detector", detector, "--device", "cpu", "--eager")
        lines = [
            line.split(":")[0].split()[1] for line in run.stdout.splitlines() if line.startswith("FAILED")
        ]
        assert run.returncode == bool(lines)
        return [name for name in lines if name != "shared"]

    cut = shutil.copytree(tiny_model, tmp_path / "cut")
    os.truncate(cut / "model.safetensors", 2000)
    assert failed(tiny_model, tiny_detector) == []
    assert failed(cut, "no/such") == failed("no/such", tiny_model) == ["model", "detector"]


def test_a_port_in_use(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = vlmstream("serve", "--port", taken.getsockname()[1], *model)
    assert run.returncode == 2 and "already in use" in run.stderr


def test_eval_counts_against_the_labels(model, tiny_model, tmp_path):
    oracle, lines = Oracle(tiny_model), []
    for number in range(4):
        (tmp_path / f"{number}.png").write_bytes(encode(noise(number)))
        answer = oracle.probability_of_yes(oracle.inputs([noise(number)], "Is it? Answer yes or no.")) >= 0.5
        label = answer != (number == 2)
        lines.append(json.dumps({"photo": f"{number}.png", "question": "Is it?", "answer": label, "by": "a"}))
    (tmp_path / "questions.jsonl").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    run = vlmstream("eval", tmp_path, "--min-correct", "4", *model)
    wrong, total = run.stdout.splitlines()
    assert run.returncode == 3 and wrong.startswith("wrong: 2.png") and total.startswith("3 of 4 right")


def test_bench_times_all_three(model, clip, tmp_path, in_process):
    flags = [
        "--json",
        tmp_path / "a.json",
        "--timeline",
        tmp_path / "a.svg",
        "--video",
        clip,
        "--frames",
        "3",
    ]
    run = in_process("bench", "--repeats", "2", "--random-weights", *flags, *model)
    assert run.returncode == 0 and "random weights" in run.stdout
    assert ["pipelined", "blocking", "transformers"] in [
        line.split()[2:5] for line in run.stdout.splitlines()
    ]
    report = json.loads((tmp_path / "a.json").read_text())
    assert report["engine"]["random_weights"] is True
    assert [len(runs) for workload in report["workloads"] for runs in workload["runs_ms"].values()] == [2] * 9
    assert [(run["frames"], run["drafts_accepted"]) for run in report["video"]] == [
        (3, None),
        (3, 20 / 23),
    ] * 2
    zombies = {(parts["mode"], parts["rows"]): parts["zombie_share"] > 0 for parts in report["steps"]}
    assert zombies == {
        (mode, rows): mode == "pipelined" for mode in ("blocking", "pipelined") for rows in (1, 4)
    }
    colours = [shape.get("fill") for shape in ElementTree.parse(tmp_path / "a.svg").getroot()]
    assert colours.count("#0b9a7f") == 2 * 5 + 1  # five forwards of each mode, and the legend


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_serve_answers_what_came_while_it_loaded_and_leaves_no_child(tmp_path, ending):
    (hold := tmp_path / "hold").touch()
    loading = serving(tmp_path / "log", ready=False, fake=True, env={"FAKE_MODEL_HOLD": str(hold)})
    with loading as server, server.socket("a") as sender:
        health = server.http.get("/healthz")
        assert (health.status_code, health.json()["status"]) == (503, "loading")
        assert server.http.get("/").is_success
        set_queries(sender, {"kind": "caption"})
        sender.send(encode(noise(0)))
        hold.unlink()
        assert next_event(sender, "result")["frame"] == 0
        children = psutil.Process(server.process.pid).children()
        assert children
        server.process.send_signal(ending)
        assert server.process.wait() == (-9 if ending == signal.SIGKILL else 0)
        wait_for(lambda: all(map(is_gone, children)))


def test_ctrl_c_prints_a_cameras_open_span(tmp_path):
    (queries := tmp_path / "q.json").write_text('[{"kind": "yes_no", "prompt": "Is it?", "alert": {}}]')
    with http_camera(lambda _: ("image/jpeg", encode(flat(230), "JPEG"))) as camera:
        command = [*FAKE_COMMAND, "watch", camera, "--queries", queries, "--spans"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
            first = json.loads(watch.stdout.readline())
            watch.send_signal(signal.SIGINT)
            rest = [(event["type"], event["value"]) for event in map(json.loads, watch.stdout)]
    assert (first["type"], rest, watch.returncode) == ("alert", [("span", True)], 130)


@pytest.mark.parametrize("typed", ["watch a.mp4 --ask", "serve --source", "check-model a.jpg --object"])
def test_an_argument_that_is_not_utf_8_is_refused(in_process, typed):
    run = in_process(*typed.split(), "caf\udce9")
    assert run.returncode == 2 and "the command line: " in run.stderr and "not UTF-8" in run.stderr
