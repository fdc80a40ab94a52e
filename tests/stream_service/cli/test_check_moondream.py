"""The command's own work. The published code's place is taken by the oracle, behind the same calls."""

import shutil
from pathlib import Path

from tests.support.oracle import noise
from tests.support.pictures import encode
from tests.support.service import vlmstream

STAND_IN = """
import numpy as np
from importlib import import_module

class MoondreamConfig:
    from_dict = dict

class MoondreamModel:
    def __init__(self, config):
        self.oracle = import_module("tests.support.tiny_moondream").MoondreamOracle()

    def load_state_dict(self, tensors, strict):
        assert "text.wte" in tensors

    def to(self, device):
        return self

    def encode_image(self, image):
        return self.oracle.see(np.asarray(image))

    def caption(self, seen, length, settings):
        tokens = self.oracle.write_text(seen, self.oracle.caption(length), settings["max_tokens"])
        return {"caption": self.oracle.tokenizer.decode(tokens)}

    def query(self, seen, question, settings):
        return {"answer": "Something else."}

    def detect(self, seen, name, settings):
        found = self.oracle.locate(seen, name, boxes=True, max_objects=settings["max_objects"])
        return {"objects": [dict(zip(["x_min", "y_min", "x_max", "y_max"], box)) for box in found]}

    def point(self, seen, name, settings):
        return {"points": [{"x": 2, "y": 2}]}
"""


def test_it_tells_the_same_from_the_different(tiny_moondream, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_moondream, tmp_path / "model")
    (folder / "moondream.py").write_text(STAND_IN)
    (tmp_path / "a.png").write_bytes(encode(noise(1, 20)))
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    arguments = [
        "check-moondream",
        tmp_path / "a.png",
        "--model",
        folder,
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    assert "agree with --trust-remote-code" in vlmstream(*arguments).stderr
    run = vlmstream(*arguments, "--trust-remote-code", cwd=Path(__file__).parents[3])
    verdicts = [
        line.partition(":")[0] for line in run.stdout.split("\n") if "a.png" in line or "agree" in line
    ]
    assert (run.returncode, verdicts) == (3, ["same", "differs", "same", "differs", "2 of 4 agree"]), run
