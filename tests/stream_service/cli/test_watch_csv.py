import csv
import json

from tests.support.pictures import encode, flat
from tests.support.service import vlmstream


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
