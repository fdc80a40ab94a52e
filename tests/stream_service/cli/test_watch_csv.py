import csv
import json

import pytest

from tests.support.pictures import encode, flat, write_clip
from tests.support.service import vlmstream
from tests.support.walkers import scene


def test_watch_writes_a_row_for_each_result(tmp_path):
    for name, level in [("a", 10), ("b", 20), ("c", 200)]:
        (tmp_path / f"{name}.png").write_bytes(encode(flat(level)))
    table = tmp_path / "out.csv"
    run = vlmstream("watch", tmp_path, "--yes-no", "Is it?", "--detect", "cat", "--csv", table, fake=True)
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["time", "pts", "stream", "query", "value", "probability", "count", "prompt"]
    assert [(row["time"], float(row["pts"]), row["query"], json.loads(row["value"])) for row in rows] == [
        (result["time"], result["pts"], result["query"], result["value"])
        for result in map(json.loads, run.stdout.splitlines())
    ]
    assert [row["count"] for row in rows if row["query"] == "detect"] == ["0", "0", "1"]


def test_the_table_does_not_overwrite_the_source(in_process, tmp_path):
    (tmp_path / "a.png").write_bytes(picture := encode(flat(10)))
    run = in_process("watch", "a.png", "--csv", "./a.png")
    assert run.returncode == 2 and "would overwrite" in run.stderr
    assert (tmp_path / "a.png").read_bytes() == picture


def test_a_recordings_tables_have_the_videos_time_and_its_last_visit(tmp_path):
    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))

    clip = write_clip(tmp_path / "shop.mp4", [scene()] * 10 + [scene((40, 40))] * 16)
    files = ["--visits", tmp_path / "visits.csv", "--csv", tmp_path / "all.csv"]
    last = json.loads(
        vlmstream("watch", clip, "--detect", "figure", *files, fake=True).stdout.splitlines()[-1]
    )
    assert (last["type"], last["entered_pts"], last["left_pts"]) == ("visit", 1.0, 2.5)
    assert [(v["entered"], v["left"], v["seconds"]) for v in rows("visits.csv")] == [
        ("0:00:01", "0:00:02", "1.5")
    ]
    assert [row["time"] for row in rows("all.csv")] == ["0:00:00", "0:00:01", "0:00:02"]


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "add --detect"), (["--detect", "cat", "--csv", "v.csv"], "which is --csv")]
)
def test_visits_need_objects_and_a_file_of_their_own(in_process, tmp_path, flags, cause):
    (tmp_path / "a.png").write_bytes(encode(flat(10)))
    run = in_process("watch", "a.png", "--visits", "v.csv", *flags)
    assert run.returncode == 2 and cause in run.stderr
