import json
import random

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_service import InputError, watch
from stream_service.cli.main import app
from stream_service.cli.video_scores import Answers, parse_labels, score_alerts
from stream_service.queries.spec import Query
from stream_service.sources.parts import Part
from tests.support.network import free_port
from tests.support.pictures import write_clip

YES_NO = {"kind": "yes_no", "prompt": "Is it?"}


def evaluate(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def door(tmp_path):
    """Its left half is brighter from 3 to 7 s and from 12 to 16 s, but always a yes. Its right flickers."""
    pictures = np.full((20, 32, 64, 3), 150, np.uint8)
    pictures[3:7, :, :32] = pictures[12:16, :, :32] = pictures[::2, :, 32:] = 230
    return write_clip(tmp_path / "door.mp4", pictures, rate=1)


def test_the_best_threshold_gives_the_alerts_that_were_predicted(door, tmp_path, caplog):
    left = YES_NO | {"id": "left", "crop": {"x_max": 0.4}, "alert": {"for_s": 1, "clear_s": 1}}
    right = YES_NO | {"id": "right", "crop": {"x_min": 0.6}}
    verified = left | {"id": "verified", "alert": {"verify": {"model": "default"}}}
    (queries := tmp_path / "q.json").write_text(json.dumps([right, verified, left, {"kind": "caption"}]))
    (config := tmp_path / "c.yaml").write_text(f"webhooks: [url: 'http://127.0.0.1:{free_port()}']")
    flags = ["--queries", queries, "--config", config, "--json", tmp_path / "out.json"]
    run = evaluate(door, "--yes", "3 - 7, 0:12-0:16", *flags)
    rows = {row["query"]: row for row in json.loads((tmp_path / "out.json").read_text())["queries"]}

    assert list(rows) == ["verified", "left", "right"] and "'caption' is not scored" in run.stderr
    assert caplog.messages == []  # of a webhook that was tried
    written, best = rows["left"]["written"], rows["left"]["best"]
    assert (written["misses"], written["false_alarms"], written["spans_found"]) == (0, 12, 1)
    assert (best["misses"], best["false_alarms"], best["spans_found"], best["false_alerts"]) == (0, 0, 2, 0)
    assert 0.7 < best["threshold"] < 0.8 and f"min_probability: {best['threshold']}" in run.stdout
    assert rows["verified"]["best"]["alerts"] == [{"start": 3, "end": 9}, {"start": 12, "end": 18}]

    left["alert"]["min_probability"] = best["threshold"]
    edges = [event["pts"] for event in watch(door, [left]) if event["type"] == "alert"]
    assert edges == [edge for alert in best["alerts"] for edge in alert.values()] == [4, 8, 13, 17]


def test_a_query_that_is_held_back_is_scored_on_every_frame(visits, tmp_path):
    queries = [YES_NO, YES_NO | {"id": "gated", "when": "yes_no"}, YES_NO | {"id": "rare", "max_fps": 0.1}]
    (file := tmp_path / "q.json").write_text(json.dumps(queries))
    report = json.loads(evaluate(visits, "--yes", "1-7,12-16", "--queries", file, "--json").stdout)
    rows = {row["query"]: row for row in report["queries"]}
    assert {name: row["written"]["misses"] for name, row in rows.items()} == {
        "yes_no": 2,
        "gated": 2,
        "rare": 10,
    }
    assert rows["gated"]["best"]["alerts"] == [{"start": 3, "end": 9}, {"start": 12, "end": 18}]


def test_json_alone_is_printed_and_labels_are_cut_to_the_part(visits):
    run = evaluate(visits, "--json", "--yes", "3-7,12-16", "--yes-no", "Is it?", "--start", 5, "--end", 10)
    report = json.loads(run.stdout)
    assert report["yes"] == [{"start": 5, "end": 7}]
    assert (report["queries"][0]["frames"], report["queries"][0]["yes_frames"]) == (5, 2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--yes-no", "Is it?"], "needs its labels"),
        (["--yes", "3-7"], "no query to score"),
        (["--yes", "7-3", "--yes-no", "Is it?"], "must end later"),
        (["--yes", "3", "--yes-no", "Is it?"], "'3' is not a span"),
        (["--yes", "3-7,1:00-1:10", "--yes-no", "Is it?"], "--yes: .* has no frame from 60 s on"),
    ],
)
def test_bad_input_is_named(flags, words, visits):
    with pytest.raises(InputError, match=words):
        evaluate(visits, *flags)


def test_labels_are_sorted_and_joined():
    assert parse_labels(["50\u201370; 1-5", "0:04-9.5,"]) == [Part(1, 9.5), Part(50, 70)]
    assert parse_labels(["none"]) == []


@pytest.mark.parametrize("kind", ["yes_no", "detect"])
@pytest.mark.parametrize("equals", [True, False])
def test_no_threshold_is_better_than_the_best(kind, equals):
    rng, query = random.Random(1), Query(kind=kind, prompt="it", alert={"equals": equals})
    for _ in range(5):
        scores = [round(rng.random(), 2) for _ in range(20)]
        results = [
            {"kind": kind, "pts": n, "probability": p, "value": [{"score": p}]} for n, p in enumerate(scores)
        ]
        answers = Answers(query, results, range(20), [Part(0, 9)])

        def wrong(threshold, answers=answers):
            return sum(answers.score(query.alert.model_copy(update={"min_probability": threshold})).values())

        assert wrong(answers.best_threshold(query.alert)) == min(wrong(n / 200) for n in range(201))


def test_an_alert_finds_one_span_and_others_are_false_or_repeated():
    times = {"a": (0, 1), "b": (9, 12), "c": (14, 15), "d": (30,)}
    events = [
        {"id": name, "state": state, "pts": pts}
        for name, edges in times.items()
        for state, pts in zip(("started", "ended"), edges, strict=False)
    ]
    score = score_alerts(events, [Part(10, 20), Part(30, 40), Part(50, 60)])
    assert (score["spans_found"], score["false_alerts"], score["repeated_alerts"]) == (2, 1, 1)
    assert score["spans_missed"] == [{"start": 50, "end": 60}]
