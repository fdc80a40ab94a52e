"""The command with models that need no torch: `python -m tests.support.fake_models serve`.

It starts in a fraction of the time, so use it for any test that is not about a model's own answers.
A bright picture means yes, the first choice, or one box. A dark one means no, the last choice, or no box.
Asked for "figure", the detector instead finds those of `walkers.py`.
A text answer is "level N", where N is the picture's mean. Each request takes `FAKE_MODEL_S` seconds.
A model stays loading for as long as the file that `FAKE_MODEL_HOLD` names exists.
The search model knows the colours in `COLOURS`: "a red car" matches a picture by how much of it is red.
The search model "wider" gives longer embeddings.
The model "broken" fails to load, and "endless" never finishes.
"""

import json
import os
import time
from collections import deque

import numpy as np

from engine import Box, Boxes, Choice, DetectorInfo, EngineInfo, Json, Picture, Point, Points, Result, YesNo
from engine.config import LoadError, SearchInfo
from engine.events import Reuse, Timing, Token, Usage
from engine.models.smolvlm.tiling import SmolTiling
from engine.runners.registry import RUNNERS
from engine.vision.tiling import SquareTiling
from tests.support.walkers import find_figures

BOX = Box(0.25, 0.25, 0.5, 0.75, 0.9)
COLOURS = ("red", "green", "blue")
# With this in the command's environment, its replicas on Ray have these models too.
ON_REPLICAS = {
    "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(
        {"runtime_env": {"worker_process_setup_hook": "tests.support.fake_models.install"}}
    )
}


class FakeRunner:
    fault, is_shared = None, False

    def __init__(self, info):
        while os.path.exists(os.environ.get("FAKE_MODEL_HOLD", "")):  # noqa: PTH110 (Path("") exists)
            time.sleep(0.02)
        self.info, self.usage = info, Usage()
        self._waiting, self._events = deque(), []
        self._seconds = float(os.environ.get("FAKE_MODEL_S", "0.01"))

    @property
    def busy(self):
        return bool(self._waiting or self._events)

    @property
    def credits(self):
        return 0 if self._waiting else 1

    def submit(self, request):
        pictures = [part for part in request.prefix if isinstance(part, Picture)]
        level = round(pictures[-1].pixels[..., ::4, ::4, :].mean()) if pictures else 0
        answers = [
            {"boxes": find_figures(pictures[-1].pixels)}
            if branch.prompt == "figure" and isinstance(branch.constraint, Boxes)
            else answer(branch.constraint, level)
            for branch in request.branches
        ]
        for branch, said in zip(request.branches, answers, strict=True):
            if branch.features:  # 8 by 8 cells, each of its own pixels
                cells = pictures[-1].pixels.reshape(8, 4, 8, 4, 3).swapaxes(1, 2)
                said["features"] = (cells.reshape(64, 48) / 255 - 0.5).astype("float16")
        self._waiting.append((request.id, dict(enumerate(answers))))

    def cancel(self, request, branch=None):
        for branches in (branches for name, branches in self._waiting if name == request):
            for index in [index for index in branches if branch in (None, index)]:
                del branches[index]
                self._events.append(Result(request=request, branch=index, finish="cancelled"))

    def forget(self, stream):
        pass

    def share_cores(self, is_shared):
        self.is_shared = is_shared

    def tick(self):
        events, self._events, self.usage = self._events, [], Usage()
        if self._waiting:
            request, branches = self._waiting.popleft()
            time.sleep(self._seconds)
            self.usage, ms = Usage(rows=len(branches), pictures=1, seconds=self._seconds), 1e3 * self._seconds
            cost = {"timing": Timing(prefill_ms=ms, device_ms=ms / max(len(branches), 1))}
            cost["reuse"] = Reuse(patches=1, patches_encoded=1, tokens_prefilled=1)
            for index, said in branches.items():
                if "text" in said:
                    events.append(Token(request=request, branch=index, text=said["text"]))
                events.append(Result(request=request, branch=index, finish="stop", **cost, **said))
        return events


class FakeSearchRunner(FakeRunner):
    def submit(self, request):
        pictures = [part for part in request.prefix if isinstance(part, Picture)]
        vectors = [
            embed_picture(pictures[0].pixels) if pictures else embed_text(branch.prompt)
            for branch in request.branches
        ]
        vectors = [np.pad(vector, (0, 3 * (self.info.model == "wider"))) for vector in vectors]
        units = [{"embedding": np.float32(vector / np.linalg.norm(vector))} for vector in vectors]
        self._waiting.append((request.id, dict(enumerate(units))))


def scene(colour):
    """Returns a dark grey picture, with a thing of this colour in it unless that is None."""
    pixels = np.full((90, 160, 3), 90, np.uint8)
    if colour:
        pixels[25:65, 50:110] = [220 * (each == colour) for each in COLOURS]
    return pixels


def embed_picture(pixels):
    """A colour that covers 2% of the picture is a sure match, and more of it is a better one."""
    levels = pixels.reshape(-1, 3).astype(int)
    shares = (2 * levels - levels.sum(1, keepdims=True) > 80).mean(0)
    return np.array([*np.sqrt(shares), 0.15, 0])


def embed_text(text):
    named = [colour in text.lower() for colour in COLOURS]
    return np.array([*named, 0, not any(named)], float)


def answer(constraint, level):
    is_bright = level >= 128
    match constraint:
        case YesNo():
            return {"text": "Yes" if is_bright else "No", "probability": level / 255}
        case Choice(choices):
            chosen = choices[0 if is_bright else -1]
            shares = {choice: 0.9 if choice == chosen else 0.1 / (len(choices) - 1) for choice in choices}
            return {"text": chosen, "probability": 0.9, "probabilities": shares}
        case Json():
            return {"text": json.dumps({"level": level})}
        case Boxes():
            return {"boxes": (BOX,) * (is_bright and (constraint.min_score or 0) <= BOX.score)}
        case Points():
            return {"points": (Point(0.375, 0.5),) * is_bright}
    return {"text": f"level {level}"}


def _facts(config):
    return {"model": config.model, "device": "cpu", "dtype": "float32", "random_weights": False}


def start_engine(config, on_progress):
    if config.model == "broken":
        raise LoadError("broken cannot be loaded")
    while config.model == "endless":
        time.sleep(0.02)
    kind = {"kernels": "none", "shortcuts": (), "pipeline": True}
    return FakeRunner(
        EngineInfo(
            **_facts(config), **kind, tile=32, tiling=SmolTiling(side=32), context=8192, kv_tokens=16384
        )
    )


def start_detector(config, on_progress):
    return FakeRunner(DetectorInfo(**_facts(config), min_score=0.1, classes=None))


def start_search(config, on_progress):
    if config.model == "broken":
        raise LoadError("broken cannot be loaded")
    kind = {"device": "cpu", "dtype": "float32", "tiling": SquareTiling(32), "scale": 30.0, "bias": -18.0}
    return FakeSearchRunner(
        SearchInfo(model=config.model, fingerprint=config.model.replace("/", "-"), **kind)
    )


def install():
    RUNNERS.update(engine=start_engine, detector=start_detector, search=start_search)


if __name__ == "__main__":
    from stream_service.cli.main import main
    from tests.support import fake_models  # a child finds these functions by their module's name

    fake_models.install()
    main()
