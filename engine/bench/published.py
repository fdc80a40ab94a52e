"""Moondream in this engine beside its makers' own code, on the same weights and pictures."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from engine.config import EngineConfig, LoadError
from engine.events import Box
from engine.models.files import PINNED, weight_files
from engine.request import Boxes, Branch, Pixels, Points, Request
from engine.runners.engine import Engine

_MAX_TOKENS, _MAX_OBJECTS = 24, 8
_TOLERANCE = 0.01  # in 16 bits, a near-tie between neighbouring bins may fall either way


class Comparison(NamedTuple):
    picture: str
    task: str
    ours: Any
    published: Any

    @property
    def agrees(self) -> bool:
        if isinstance(self.ours, str):
            return bool(self.ours == self.published)
        alike = len(self.ours) == len(self.published)
        return alike and np.allclose(self.ours, self.published, rtol=0, atol=_TOLERANCE)


def compare(config: EngineConfig, pictures: Mapping[str, Pixels], name: str) -> Iterator[Comparison]:
    """Yields both answers to each task. Nothing else here runs code that is published with a model."""
    engine = Engine(config)
    if not engine._loaded.model.regions:
        raise LoadError(f"{config.model} is not a Moondream")
    published = _load_published(config.model, engine._loaded.folder).to(engine.info.device)
    question = f"Is there a {name} in this image?"
    branches = [Branch("", caption="short", max_tokens=_MAX_TOKENS), Branch(question, max_tokens=_MAX_TOKENS)]
    branches += [Branch(name, constraint=kind(max_objects=_MAX_OBJECTS)) for kind in (Boxes, Points)]
    settings = {"temperature": 0, "max_tokens": _MAX_TOKENS, "max_objects": _MAX_OBJECTS, "variant": None}
    for label, pixels in pictures.items():
        caption, answer, boxes, points = results = engine.generate(Request([pixels], branches))
        if error := next((result.error for result in results if result.error), None):
            raise LoadError(error)
        with torch.inference_mode():
            seen = published.encode_image(Image.fromarray(pixels))
            their_caption = published.caption(seen, length="short", settings=settings)["caption"]
            their_answer = published.query(seen, question, settings=settings)["answer"]
            their_boxes = published.detect(seen, name, settings=settings)["objects"]
            their_points = published.point(seen, name, settings=settings)["points"]
        yield Comparison(label, "caption", _trimmed(caption.text), _trimmed(their_caption))
        yield Comparison(label, "query", _trimmed(answer.text), _trimmed(their_answer))
        clipped = [Box(**box).clipped() for box in their_boxes]
        yield Comparison(label, "detect", _rounded(boxes.boxes), _rounded(clipped))
        yield Comparison(
            label, "point", _rounded(points.points), _rounded([(p["x"], p["y"]) for p in their_points])
        )


def _load_published(model: str, folder: Path) -> Any:
    """Loads the makers' own class, without their wrapper, which needs an older transformers."""
    sizes = json.loads((folder / "config.json").read_bytes()).get("config") or {}
    try:
        kind = get_class_from_dynamic_module("moondream.MoondreamModel", model, revision=PINNED.get(model))
        published = kind(sys.modules[kind.__module__].MoondreamConfig.from_dict(sizes))
        tensors = {name: tensor for file in weight_files(folder) for name, tensor in load_file(file).items()}
        # Not strictly: its KV cache counts as state, and is in no checkpoint.
        published.load_state_dict({n.removeprefix("model."): t for n, t in tensors.items()}, strict=False)
    except Exception as error:  # it is not our code
        raise LoadError(f"the published code does not load: {type(error).__name__}: {error}") from error
    return published


def _trimmed(text: str) -> str:
    return text.rstrip("\ufffd").strip()  # the limit may fall within a character


def _rounded(places: Sequence[Sequence[Any]]) -> list[list[float]]:
    return [[round(value, 3) for value in place[:4]] for place in places]
