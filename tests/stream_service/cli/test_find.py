import base64
import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.support.pictures import decode, encode, flat
from tests.support.recordings import GREEN, RED, record, room
from tests.support.service import FAKE_COMMAND, vlmstream
from tests.support.waiting import wait_for

EMPTY = room()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/vlmstream"


def lines(run):
    return list(map(json.loads, run.stdout.splitlines()))


def pictures_in(report):
    return [decode(base64.b64decode(data)) for data in re.findall('base64,([^"]+)', report.read_text())]


def test_find_searches_a_folder_names_what_is_damaged_and_then_needs_no_frame(tmp_path, monkeypatch):
    (folder := tmp_path / "videos/day 2").mkdir(parents=True)
    folder, report = folder.parent, tmp_path / "report.html"
    visits = [
        (4, EMPTY),
        (2, room((RED, 9))),
        (2, room((RED, 60))),
        (4, EMPTY),
        (2, room((GREEN, 9))),
        (3, EMPTY),
    ]
    door = record(folder / "<img src=x>.mp4", *visits)
    (photo := folder / "day 2/photo.PNG").write_bytes(encode(room((RED, 9), (RED, 60))))
    short = record(folder / "short.mp4", *visits[3:], options={"movflags": "faststart"})
    short.write_bytes(short.read_bytes()[:-400])
    for name in ("bad.mp4", "bad.jpg", "notes.txt", "._hidden.mp4"):
        (folder / name).write_text("no video")

    run = vlmstream("find", "<b>red</b>", folder, door, tmp_path / "gone.mp4", "--report", report, fake=True)
    assert [(span["file"], span["start"], span["end"]) for span in lines(run)] == [
        (str(photo), 0, 0),
        (str(door), 4, 8),
    ]
    assert list(lines(run)[1]) == ["file", "start", "end", "best", "score"]
    named = re.findall(r"error: .*?(\w+\.\w+)\b[ :]", run.stderr)
    assert run.returncode == 2 and named == ["gone.mp4", "bad.jpg", "bad.mp4", "short.mp4"]
    page = report.read_text()
    assert "&lt;b&gt;red" in page and "0:00:04 to 0:00:08" in page and not re.search("<b>|<img src=x", page)
    assert [
        (picture[..., 0] > picture[..., 1].astype(int) + 99).any() for picture in pictures_in(report)
    ] == [1, 1]

    monkeypatch.setenv("VLMSTREAM_MAX_IMAGE_PIXELS", "100")  # no frame can be read now
    again = vlmstream("find", "green", door, short, "--limit", "1", fake=True)
    assert [(span["file"], span["start"], span["end"]) for span in lines(again)] == [(str(door), 12, 14)]
    assert again.returncode == 2 and "short.mp4 is damaged" in again.stderr and "Matches: 2" in again.stderr
    other = vlmstream("find", "green", door, "--search-model", "other", fake=True)
    assert other.returncode == 2 and "max_image_pixels" in other.stderr
    nothing = vlmstream("find", "blue", door, fake=True)
    assert (nothing.returncode, nothing.stdout) == (0, "")


def test_find_goes_on_where_ctrl_c_stopped_it(tmp_path, cache):
    file = record(tmp_path / "a.mp4", *[(3, EMPTY), (2, room((RED, 9)))] * 10)

    def stored():
        with suppress(sqlite3.Error, StopIteration), closing(sqlite3.connect(next(cache.glob("*3")))) as db:
            return db.execute("SELECT rowid, start FROM moments").fetchall()
        return []

    slow = os.environ | {"FAKE_MODEL_S": "0.3"}
    with subprocess.Popen([*FAKE_COMMAND, "find", "red", file], env=slow, stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(stored()) >= 2)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == 130
    assert len(before := stored()) < 20
    spans = lines(vlmstream("find", "red", file, fake=True))
    assert sorted((span["start"], span["end"]) for span in spans) == [(n + 3, n + 5) for n in range(0, 50, 5)]
    assert stored()[: len(before)] == before and len(stored()) == 20


def test_summarize_describes_each_episode_of_what_can_be_read(tmp_path):
    scenes = [(3, flat(40)), (4, flat(200)), (3, flat(40))]
    file, report = record(tmp_path / "a.mp4", *scenes, options={"movflags": "faststart"}), tmp_path / "a.html"
    run = vlmstream("summarize", file, "--report", report, fake=True)
    assert run.returncode == 0 and [(each["start"], each["end"]) for each in lines(run)] == [
        (0, 3),
        (3, 7),
        (7, 10),
    ]
    levels = pytest.approx([40, 200, 40], abs=3)
    assert [int(each["text"].removeprefix("level ")) for each in lines(run)] == levels
    assert [picture.mean() for picture in pictures_in(report)] == levels
    file.write_bytes(file.read_bytes()[:-3])
    run = vlmstream("summarize", file, fake=True)
    assert run.returncode == 2 and len(lines(run)) == 3 and "a.mp4 is damaged" in run.stderr


def test_a_search_model_that_cannot_load_ends_the_command(tmp_path):
    run = vlmstream(
        "find", "red", record(tmp_path / "a.mp4", (1, EMPTY)), "--search-model", "broken", fake=True
    )
    assert run.returncode == 2 and "broken cannot be loaded" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["find", " ", "a.txt"], "say what to look for"),
        (["find", "cat", "."], "holds no videos or images"),
        (["find", "cat", "rtsp://me:secret@door.example/a"], "rtsp://door.example/a is not a file"),
        (["find", "cat", "a.txt", "--report", "a.txt"], "would overwrite a.txt"),
        (["summarize", "."], "is a folder"),
        (["summarize", "a.txt", "--report", "no/a.html"], "there is no folder"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(tmp_path, in_process, arguments, message):
    (tmp_path / "a.txt").write_text("text")
    run = in_process(*arguments)
    assert run.returncode == 2 and message in run.stderr and "Loading" not in run.stderr
