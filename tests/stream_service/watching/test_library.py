import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import av
import cv2
import numpy as np
import pytest

from stream_service import InputError, LoadError, watch
from tests.support.manual import ROOT
from tests.support.pictures import decode, write_clip
from tests.support.service import vlmstream

YES_NO = {"kind": "yes_no", "prompt": "Is it?"}
DARK = np.zeros((32, 32, 3), np.uint8)


def timeless(events):
    return [{k: v for k, v in event.items() if k not in ("time", "latency_ms", "id")} for event in events]


def test_a_script_without_a_guard_gets_the_commands_events(visits, tmp_path):
    (queries := tmp_path / "q.json").write_text(json.dumps([YES_NO | {"alert": {"for_s": 1}}]))
    (script := tmp_path / "script.py").write_text(
        "import json, sys, stream_service\n"
        "assert not {'numpy', 'pydantic', 'engine'} & set(sys.modules)\n"
        "from tests.support import fake_models\n"
        "fake_models.install()\n"
        "for event in stream_service.watch(*sys.argv[1:], start='0:02', end=14):\n"
        "    print(json.dumps(event))\n"
        "left_running = stream_service.watch(sys.argv[1], live=True, out=__file__ + '.mp4')\n"
        "next(left_running), next(left_running)\n"
    )
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    program = subprocess.run(
        [sys.executable, script, visits, queries], capture_output=True, text=True, env=env
    )
    command = vlmstream("watch", visits, "--queries", queries, "--start", 2, "--end", "0:00:14", fake=True)
    events = timeless(map(json.loads, program.stdout.splitlines()))
    assert (program.returncode, program.stderr) == (0, "")
    assert events == timeless(map(json.loads, command.stdout.splitlines()))
    assert [event["frame"] for event in events if event["type"] == "result"] == list(range(20, 140, 10))
    assert [event["pts"] for event in events if event["type"] == "alert"] == [4, 9, 13]
    with av.open(f"{script}.mp4") as video:
        assert video.streams.video[0].frames


def test_spans_replace_results_and_alerts_stay(visits, tmp_path):
    queries = [YES_NO | {"alert": {}}, {"kind": "detect", "prompt": "cat", "track": True, "when": "yes_no"}]
    events = list(watch(visits, queries, spans=True, end=10, fps=2, csv=tmp_path / "all.csv"))
    spans = [(each["query"], each["value"], each["start"], each["end"]) for each in events if "end" in each]
    assert {event["type"] for event in events} >= {"span", "alert"}
    assert not {event["type"] for event in events} & {"result", "tracks"}
    assert [span[1:] for span in spans if span[0] == "yes_no"] == [
        (False, 0, 3),
        (True, 3, 7),
        (False, 7, 9.9),
    ]
    assert [span[1:] for span in spans if span[0] == "detect"] == [(None, 0, 3), (1, 3, 7), (None, 7, 9.9)]
    assert (tmp_path / "all.csv").read_text().count("Is it?") == 20


def test_a_slow_reader_of_a_recording_loses_nothing_and_holds_it_back(visits, monkeypatch, tmp_path):
    monkeypatch.setattr("stream_service.streams.outbox.MAX_WAIT_S", 0.01)
    with watch(visits, YES_NO, fps=0, csv=(table := tmp_path / "all.csv")) as events:
        assert next(events)["frame"] == 0
        time.sleep(0.3)
        assert len(table.read_text().splitlines()) < 30
        assert [event["frame"] for event in events] == list(range(1, 200))


def test_an_iterable_is_read_in_step_by_the_caller_and_nothing_is_skipped(tmp_path):
    pixels, given = DARK.copy(), []

    def frames():
        for level in range(0, 250, 10):
            pixels[..., 0] = level  # one array, as a camera's library may fill it
            given.append(threading.current_thread())
            yield pixels

    out = tmp_path / "last.png"
    for number, event in enumerate(watch(frames(), fps=5, bgr=True, out=out)):
        assert (event["frame"], event["pts"], len(given)) == (number, number / 5, number + 1)
        assert event["value"] == f"level {round(number * 10 / 3)}"
    assert given == [threading.current_thread()] * 25
    assert decode(out.read_bytes()).mean((0, 1)).argmax() == 2


def test_a_capture_gives_its_own_rate_and_colours(tmp_path):
    clip = write_clip(tmp_path / "red.mp4", [DARK + np.uint8([200, 0, 0])] * 3, rate=4)
    events = watch(cv2.VideoCapture(clip), out=(out := tmp_path / "last.png"))
    assert [event["pts"] for event in events] == [0, 0.25, 0.5]
    assert decode(out.read_bytes()).mean((0, 1)).argmax() == 0


def test_leaving_the_loop_ends_the_processes_and_finishes_the_files(visits, tmp_path):
    events, before = (
        watch(visits, YES_NO, live=True, out=tmp_path / "a.mp4"),
        multiprocessing.active_children(),
    )
    for event in events:
        assert len(multiprocessing.active_children()) > len(before)
        if event["frame"] > 2:
            break
    assert multiprocessing.active_children() == before and list(events) == []
    with av.open(tmp_path / "a.mp4") as video:
        assert len(list(video.decode())) > 1


async def test_it_works_in_a_running_loop_both_ways():
    async def frames():
        while True:
            yield DARK

    before = multiprocessing.active_children()
    assert [event["value"] for event in watch(DARK + 200, YES_NO)] == [True]  # as in a notebook
    async for event in watch(frames(), [YES_NO]):
        if event["frame"] == 3:
            break
    assert multiprocessing.active_children() == before

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2):
            async for _ in watch([DARK], model="endless"):
                pass
    assert multiprocessing.active_children() == before


@pytest.mark.parametrize(
    ("source", "keywords", "words"),
    [
        ("absent.mp4", {}, "cannot read absent.mp4: No such file"),
        (cv2.VideoCapture(), {}, "is not open"),
        (0, {}, "'camera:0' or an iterable of frames, not int"),
        (None, {"modle": "a"}, "unknown keyword 'modle'; did you mean 'model'"),
        (None, {"dtype": "int4"}, "dtype must be one of"),
        (None, {"queries": [{"kind": "ask"}]}, "needs a prompt"),
        (None, {"queries": []}, "is empty"),
        (None, {"start": "soon"}, "start: 'soon' is not a time"),
        (None, {"start": 5, "end": 5}, "later than --start"),
        (None, {"start": "1:00"}, "has no frame from 60 s on"),
        ([DARK], {"start": 1}, "slice an iterable"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(source, keywords, words, visits):
    lines = []
    with pytest.raises(InputError, match=words):
        list(watch(visits if source is None else source, on_progress=lines.append, **keywords))
    assert lines == []


def test_later_faults_come_after_the_events_before_them():
    def frames():
        yield DARK
        raise KeyError("mine")

    for source, error, words, count in [
        ([DARK, b"text", DARK], InputError, "frames that could not be read: 1", 2),
        ([DARK, None], InputError, "is None, which OpenCV gives", 1),
        (frames(), KeyError, "mine", 1),
        ([], InputError, "holds no frames", 0),
    ]:
        events = []
        with pytest.raises(error, match=words):
            events.extend(watch(source))
        assert len(events) == count
    with pytest.raises(LoadError, match="broken cannot be loaded"):
        next(watch([DARK], model="broken"))
