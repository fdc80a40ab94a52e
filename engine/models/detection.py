"""transformers' detection models, zero-shot or of fixed classes, behind one call."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from engine.config import DEFAULT_DETECTOR, DetectorConfig, LoadError, object_name
from engine.events import Box
from engine.kernels import Kernels
from engine.models.backbones import without_timm
from engine.models.files import gated_advice
from engine.models.owl_encoder import OwlEncoder
from engine.models.products import Products
from engine.request import Pixels
from engine.vision.boxes import SAME_OBJECT_OVERLAP, area, overlap, score_of

_OWLS = ("owlvit", "owlv2")
_OWL_MIN_SCORE, _ZERO_SHOT_MIN_SCORE, _FIXED_CLASS_MIN_SCORE = 0.1, 0.25, 0.5
_TRUNKS = ("encoder", "backbone")  # as transformers names those modules
_LEAST_ROUNDED_WIDTH = 256  # a narrower product gains no time from rounding
_MOST_KEPT_NAMES = 1024
# An OWL always has a box for the whole scene, which many names fit about as well as they fit someone close to
# the camera. So a box that fills the picture counts only if its name fits it far better than these words do.
_SCENE_WORDS = ("background", "room", "scene", "wall")
_FILLING_SHARE, _LEAD_OVER_SCENE = 0.8, 2.0


class Search(NamedTuple):
    """What to find in some pixels."""

    name: str
    min_score: float
    picture_area: float = 1.0  # the share of the pixels that the picture covers, or each strip of it


class FixedClassModel:
    """A detector that finds only the classes that it was trained on."""

    min_score = _FIXED_CLASS_MIN_SCORE

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor, self.stretches = model, processor, _stretches(processor)
        self._names = {number: object_name(label) for number, label in model.config.id2label.items()}
        self.classes: tuple[str, ...] | None = tuple(sorted(set(self._names.values()) - {"n/a"}))

    def check_name(self, name: str) -> None:
        """Does nothing, since `DetectorInfo` has checked the name against the classes."""

    def find(self, pixels: Pixels, searches: list[Search]) -> list[list[Box]]:
        """Returns the boxes for each search, the best first."""
        outputs = _run(self._model, self._processor(images=Image.fromarray(pixels), return_tensors="pt"))
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=min(s.min_score for s in searches), target_sizes=[pixels.shape[:2]]
        )
        names = [self._names[number] for number in found["labels"].tolist()]
        named = list(zip(names, _boxes(found, pixels), strict=True))
        return [_ranked([box for of, box in named if of == name], score) for name, score, _ in searches]


class ZeroShotModel:
    """A detector that finds objects by any name."""

    classes: tuple[str, ...] | None = None
    min_score = _ZERO_SHOT_MIN_SCORE

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor = model, processor
        self.stretches = _stretches(processor.image_processor)

    def check_name(self, name: str) -> None:
        name.encode()  # a lone surrogate gets a clear error here
        tokens = len(self._processor.tokenizer(_worded(name), verbose=False)["input_ids"])
        most = self._model.config.text_config.max_position_embeddings
        if tokens > most:
            raise ValueError(
                f"the name takes {tokens} tokens, and the detector reads {most}: use a few words"
            )

    def find(self, pixels: Pixels, searches: list[Search]) -> list[list[Box]]:
        return self._found(self._outputs(pixels, searches), searches, pixels)

    def _found(self, outputs: Iterator[Any], searches: list[Search], pixels: Pixels) -> list[list[Box]]:
        results = []
        for (name, score, _), output in zip(searches, outputs, strict=True):
            (found,) = self._processor.post_process_grounded_object_detection(
                output, threshold=score, target_sizes=[pixels.shape[:2]], text_labels=[[name]]
            )
            results.append(_distinct(_ranked(_boxes(found, pixels), score)))
        return results

    def _outputs(self, pixels: Pixels, searches: list[Search]) -> Iterator[Any]:
        """Yields the model's outputs for each search."""
        image = Image.fromarray(pixels)
        for name, *_ in searches:
            yield _run(
                self._model, self._processor(images=image, text=[[_worded(name)]], return_tensors="pt")
            )


class OwlModel(ZeroShotModel):
    """OWL-ViT or OWLv2. They encode pictures and names apart, so one pass serves all names."""

    min_score = _OWL_MIN_SCORE

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        self._towers = getattr(model, model.config.model_type)
        self._embedding = lru_cache(_MOST_KEPT_NAMES)(self._embed)

    @property
    def is_measured(self) -> bool:
        """Whether its boxes are known to survive 8 bits and reuse."""
        config = self._model.config
        return bool(config.model_type == "owlvit" and config.vision_config.hidden_act == "quick_gelu")

    @property
    def is_worth_rounding(self) -> bool:
        return bool(self._model.config.vision_config.hidden_size >= _LEAST_ROUNDED_WIDTH)

    def take_encoder(self, products: Products, kernels: Kernels, entries: int) -> OwlEncoder:
        """Returns the image encoder on the engine's layers, and frees transformers'. Use `find_in` then."""
        tower, self._towers.vision_model = self._towers.vision_model.requires_grad_(False), None
        return OwlEncoder(tower, self._processor.image_processor, products, kernels, entries)

    def find_in(self, features: Tensor, tile: Pixels, searches: list[Search]) -> list[list[Box]]:
        """Does what `find` does, with the features that an `OwlEncoder` gave for the tile."""
        return self._found(self._predict(self._model.layer_norm(features), searches), searches, tile)

    def _embed(self, name: str) -> Tensor:
        """Returns a name's embedding: [1, 1, width]."""
        tokens = self._processor(text=[[_worded(name)]], return_tensors="pt").to(self._model.device)
        embedding: Tensor = self._towers.text_projection(self._towers.text_model(**tokens).pooler_output)
        return torch.nn.functional.normalize(embedding, dim=-1)[None]

    def _outputs(self, pixels: Pixels, searches: list[Search]) -> Iterator[Any]:
        inputs = self._processor(images=Image.fromarray(pixels), return_tensors="pt")
        grid, _ = self._model.image_embedder(inputs["pixel_values"].to(self._model.device, torch.float32))
        return self._predict(grid.flatten(0, 2), searches)

    def _predict(self, patches: Tensor, searches: list[Search]) -> Iterator[Any]:
        """Yields each search's outputs for [patches, width]. A patch without an object gets an empty box."""
        model = self._model
        names = [*_SCENE_WORDS, *(search.name for search in searches)]
        logits, _ = model.class_predictor(patches[None], torch.cat(list(map(self._embedding, names)), 1))
        scores = logits[0].sigmoid()
        for column, (name, min_score, picture_area) in enumerate(searches, len(_SCENE_WORDS)):
            scoring, boxes = scores[:, column] >= min_score, patches.new_zeros(len(patches), 4)
            boxes[scoring] = (model.box_head(patches[scoring]) + model.box_bias[scoring]).sigmoid()
            if name not in _SCENE_WORDS:
                is_filling = boxes[:, 2:].prod(1) > _FILLING_SHARE * picture_area
                is_scene = scores[:, column] < _LEAD_OVER_SCENE * scores[:, : len(_SCENE_WORDS)].amax(1)
                boxes[is_filling & is_scene] = 0
            yield SimpleNamespace(logits=logits[..., column, None], pred_boxes=boxes[None])


def _stretches(image_processor: Any) -> bool:
    """Returns whether the processor gives every picture the same shape."""
    return bool(image_processor.size.get("height"))


def _worded(name: str) -> str:
    """Returns the name with an article. Without one, OWL-ViT scores a person a third as high."""
    return f"a {name}"


def _run(model: Any, inputs: Any) -> Any:
    return model(**inputs.to(model.device, dtype=torch.float32))


def _narrow_trunk(module: torch.nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Makes a float32 model's encoders and backbones, which do most of its work, multiply in `dtype`.

    The heads stay in float32: in bfloat16 a box's edge moves in steps of 5 pixels of a 720p frame.
    """
    for name, child in module.named_children():
        if name not in _TRUNKS:
            _narrow_trunk(child, device, dtype)
            continue
        for layer in child.modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                layer.to(dtype)  # once, or autocast would convert the weights at every call
        child.forward = partial(_in_16_bits, child.forward, device, dtype)


def _in_16_bits(forward: Any, device: torch.device, dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast(device.type, dtype):
        outputs = forward(*args, **kwargs)
    return tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype == dtype else x, outputs)


def _boxes(found: dict[str, Any], pixels: Pixels) -> list[Box]:
    height, width = pixels.shape[:2]
    return [
        Box(left / width, top / height, right / width, bottom / height, score).clipped()
        for (left, top, right, bottom), score in zip(
            found["boxes"].tolist(), found["scores"].tolist(), strict=True
        )
    ]


def _ranked(boxes: list[Box], min_score: float) -> list[Box]:
    kept = (box for box in boxes if score_of(box) >= min_score and area(box))
    return sorted(kept, key=score_of, reverse=True)


def _distinct(ranked: list[Box]) -> list[Box]:
    """Drops each box that mostly repeats a better one."""
    kept: list[Box] = []
    for box in ranked:
        if all(overlap(box, better) < SAME_OBJECT_OVERLAP for better in kept):
            kept.append(box)
    return kept


def load_detection_model(
    config: DetectorConfig, device: torch.device, dtype: torch.dtype
) -> FixedClassModel | ZeroShotModel:
    """Loads a detector from a folder, the cache or the hub. Raises LoadError."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # its report of unused tensors; missing ones are refused below
    try:
        with suppress(OSError):  # a cached model starts without the network
            return _load(config, device, dtype, local_files_only=True, trust_remote_code=False)
        return _load(config, device, dtype, trust_remote_code=False)
    except Exception as error:  # transformers fails on a bad folder in whatever way it happens to
        cause = gated_advice(config.model, error) or " ".join(str(error).split())[:400]
        raise LoadError(f"cannot load the detector {config.model!r}: {cause}") from error


def _load(
    config: DetectorConfig, device: torch.device, dtype: torch.dtype, **hub: bool
) -> FixedClassModel | ZeroShotModel:
    name = os.path.expanduser(config.model)  # noqa: PTH111 (a hub id is no path)
    settings: Any = transformers.AutoConfig.from_pretrained(name, **hub)
    is_zero_shot = type(settings) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
    if not (is_zero_shot or type(settings) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING):
        raise LoadError(
            f"a model of the type {settings.model_type!r} finds no objects; use {DEFAULT_DETECTOR}"
        )
    auto: Any = (
        transformers.AutoModelForZeroShotObjectDetection
        if is_zero_shot
        else transformers.AutoModelForObjectDetection
    )
    renaming = without_timm(settings)
    if config.random_weights:
        model = auto.from_config(settings, dtype=torch.float32)
    else:
        model, report = auto.from_pretrained(
            name,
            config=settings,
            dtype=torch.float32,
            key_mapping=renaming,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **hub,
        )
        if report["mismatched_keys"]:
            raise LoadError(f"its config does not fit the tensor {min(report['mismatched_keys'])[0]}")
        if report["missing_keys"]:
            raise LoadError(f"its weights lack the tensor {min(report['missing_keys'])}")
    if dtype != torch.float32:
        _narrow_trunk(model, device, dtype)
    processor = transformers.AutoProcessor.from_pretrained(name, **hub)
    kind = OwlModel if settings.model_type in _OWLS else ZeroShotModel if is_zero_shot else FixedClassModel
    return kind(model.to(device).eval(), processor)
