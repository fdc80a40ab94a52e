"""Measures teaching on labelled clips: `python -m benchmarks.teaching_checks STATES.jsonl`.

Each line of the file has a `clip` beside it, a `question`, the seconds at which the answer is `yes` and `no`,
and those of them that are the `examples`. The other seconds are counted.
"""

import argparse
import base64
import json
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from engine import Result
from stream_service.teaching.classifier import FrameClassifier
from tests.support.pictures import encode
from tests.support.service import next_event, serving, vlmstream


def at_night(pixels):
    grey = pixels.mean(2, keepdims=True) / 5 + np.random.default_rng(0).normal(0, 3, (*pixels.shape[:2], 1))
    return grey.clip(0, 255).astype(np.uint8).repeat(3, 2)


CHANGES = {
    "as filmed": lambda pixels: pixels,
    "dimmed by a third": lambda pixels: (pixels * (2 / 3)).astype(np.uint8),
    "grey at a fifth of the light": at_night,
    "moved by a quarter": lambda pixels: pixels[pixels.shape[0] // 5 :, pixels.shape[1] // 4 :],
}


class Task:
    def __init__(self, number, line, folder):
        self.id, self.clip, self.examples = f"task-{number}", folder / line["clip"], line["examples"]
        self.query = {"id": "q", "kind": "yes_no", "prompt": line["question"]}
        self.labels = dict(
            sorted({**dict.fromkeys(line["yes"], True), **dict.fromkeys(line["no"], False)}.items())
        )
        self.counted = [second for second in self.labels if second not in self.examples]
        self.frames = {}
        with av.open(self.clip) as container:
            for frame in container.decode(video=0):
                if (second := int(frame.time + 1e-6)) in self.labels and second not in self.frames:
                    self.frames[second] = frame.to_ndarray(format="rgb24")

    def score(self, result, second):
        is_right = result["value"] == self.labels[second]
        return Counter(
            frames=1,
            right=is_right,
            right_untaught=result["untaught"]["value"] == self.labels[second],
            unfamiliar=result["unfamiliar"],
            wrong_and_familiar=not (is_right or result["unfamiliar"]),
        )


def report(name, scores):
    names = ("frames", "right", "right_untaught", "unfamiliar", "wrong_and_familiar")
    print(
        f"{name}: " + ", ".join(f"{sum(score[key] for score in scores)} {key}" for key in names), flush=True
    )


def through_the_api(tasks, folder, models):
    """Teaches the first model. Each later one gets the stored examples after a restart."""
    for model in models:
        with serving(folder / "log", "--model", model) as server:
            for task in tasks if model == models[0] else ():
                server.http.put(path := f"/v1/streams/{task.id}", json={"queries": [task.query]})
                for second in task.examples:
                    url = f"data:image/png;base64,{base64.b64encode(encode(task.frames[second])).decode()}"
                    example = {"value": task.labels[second], "image_url": url}
                    server.http.post(f"{path}/queries/q/examples", json=example).raise_for_status()
            for name, change in CHANGES.items():
                scores = []
                for task in tasks:
                    with server.socket(task.id) as socket:
                        for second in task.counted:
                            socket.send(encode(change(task.frames[second]), "JPEG", quality=85))
                            scores.append(task.score(next_event(socket, "result"), second))
                report(f"{model}, {name}", scores)


def through_watch(tasks, folder):
    scores = []
    for task in tasks:
        for second in task.examples:
            (folder / f"{second}.png").write_bytes(encode(task.frames[second]))
        examples = [{"image": f"{second}.png", "value": task.labels[second]} for second in task.examples]
        (file := folder / "queries.json").write_text(json.dumps([task.query | {"examples": examples}]))
        results = map(json.loads, vlmstream("watch", task.clip, "--queries", file).stdout.splitlines())
        scores += [task.score(r, int(r["pts"])) for r in results if int(r["pts"]) in task.counted]
    report("watch", scores)


def time_a_frame():
    for count, width in [(6, 576), (64, 576), (6, 2560), (64, 2560)]:
        features = np.random.default_rng(0).normal(size=(count, 64, width)).astype(np.float16)
        outputs = [Result(request="", branch=0, finish="stop", features=each) for each in features]
        classifier = FrameClassifier([(each, n % 2 == 0) for n, each in enumerate(outputs)], (False, True))
        started = time.perf_counter()
        for _ in range(200):
            classifier.predict(outputs[0])
        print(f"{count} examples of width {width}: {5 * (time.perf_counter() - started):.2f} ms a frame")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("states", type=Path)
    usual = ["HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"]
    parser.add_argument("--models", nargs="+", default=usual)
    given = parser.parse_args()
    lines = map(json.loads, given.states.read_text().splitlines())
    tasks = [Task(number, line, given.states.parent) for number, line in enumerate(lines)]
    time_a_frame()
    with TemporaryDirectory() as folder:
        through_the_api(tasks, Path(folder), given.models)
        through_watch(tasks, Path(folder))
