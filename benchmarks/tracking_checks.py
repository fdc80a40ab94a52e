"""Scores real tracking against labels: `python -m benchmarks.tracking_checks FOLDER [--live]`.

The folder has crossing.avi and tracks.csv, whose columns are frame, id, left, top, width and height.
IDF1 needs scipy.
"""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path

import av
import numpy as np

from benchmarks.checkout import Checkout
from engine import Box
from stream_service.queries.anchors import with_anchor
from stream_service.queries.spec import Query
from stream_service.tracking.boxes import best_pairs, overlaps
from stream_service.tracking.lines import LineJudge

LINES = {f"x = {x}": [(x, 1), (x, 0)] for x in (0.65, 0.3, 0.4, 0.5, 0.75, 0.85)}
LINES |= {f"y = {y}": [(0, y), (1, y)] for y in (0.45, 0.55, 0.65)}


def labels_of(folder):
    """Returns the labelled boxes, by frame and id."""
    with av.open(folder / "crossing.avi") as video:
        size = np.array([video.streams.video[0].width, video.streams.video[0].height] * 2)
    labels = defaultdict(dict)
    for row in csv.DictReader((folder / "tracks.csv").read_text().splitlines()):
        left, top, width, height = (float(row[name]) for name in ("left", "top", "width", "height"))
        edges = np.array([left, top, left + width, top + height]) / size
        labels[int(row["frame"])][int(row["id"])] = Box(*edges).clipped()
    return labels


def tracks_of(events, kind="tracks"):
    """Returns the boxes in these events, by frame and id."""
    return {
        event["frame"]: {box["id"]: Box(*(box[edge] for edge in Box._fields)) for box in event["value"]}
        for event in events
        if event["type"] == kind
    }


def _overlaps(some, others):
    return overlaps(*(np.array([box[:4] for box in each.values()]).reshape(-1, 4) for each in (some, others)))


def f1(tracks, labels, frames):
    """A frame without tracks counts as one in which everyone was missed."""
    hits = sum(len(best_pairs(_overlaps(tracks.get(frame, {}), labels[frame]), 0.5)) for frame in frames)
    return 2 * hits / sum(len(tracks.get(frame, {})) + len(labels[frame]) for frame in frames)


def idf1(tracks, labels, frames):
    """Returns F1 when each person may be paired with only one id, throughout."""
    from scipy.optimize import linear_sum_assignment

    together = Counter()
    for frame in frames:
        found, people = tracks.get(frame, {}), labels[frame]
        for row, column in np.argwhere(_overlaps(found, people) >= 0.5):
            together[list(found)[row], list(people)[column]] += 1
    ids, people = ({pair[side] for pair in together} for side in (0, 1))
    table = np.array([[together[track, person] for person in people] for track in ids])
    hits = table[linear_sum_assignment(table, maximize=True)].sum()
    return 2 * hits / sum(len(tracks.get(frame, {})) + len(labels[frame]) for frame in frames)


def counts(line, boxes):
    judge, everyone = LineJudge(line), {track for found in boxes.values() for track in found}
    query, crossed = Query(id="people", kind="detect", prompt="person", line=line), Counter()
    for frame in sorted(boxes):
        anchored = {track: with_anchor(box._asdict(), query) for track, box in boxes[frame].items()}
        crossed.update(way for _, way in judge.crossings(anchored, everyone))
    return crossed["in"], crossed["out"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--live", action="store_true", help="Play the clip like a camera.")
    options = parser.parse_args()
    query = {"kind": "detect", "prompt": "person", "line": LINES["x = 0.65"]}
    with Checkout().watch(options.folder / "crossing.avi", [query], *["--live"] * options.live) as (
        _,
        printed,
    ):
        events = list(printed)
    labels, tracks, detected = labels_of(options.folder), tracks_of(events), tracks_of(events, "result")
    frames = range(max(labels) + 1)
    print(f"{len(tracks)} of {len(frames)} frames have tracks, and {len(detected)} were detected")
    print(
        f"F1 of the detections: {f1(detected, labels, detected):.3f}; "
        f"of all frames: {f1(tracks, labels, frames):.3f}"
    )
    ids = {track for found in tracks.values() for track in found}
    print(f"IDF1: {idf1(tracks, labels, frames):.3f}, with {len(ids)} ids")
    print("The query's own counts:", next(event["counts"] for event in reversed(events) if "counts" in event))
    miscounts = 0
    for name, line in LINES.items():
        counted, labelled = counts(line, tracks), counts(line, labels)
        miscounts += np.abs(np.subtract(counted, labelled)).sum()
        print(f"{name}: in and out {counted}; by the labels {labelled}")
    print(f"The counts are off by {miscounts} in all")


if __name__ == "__main__":
    main()
