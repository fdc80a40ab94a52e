"""From a model's name to its forward pass and its prompts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.image_processing_base import ImageProcessingMixin

from engine.config import DEFAULT_MODEL, EngineConfig, LoadError, Progress
from engine.models import smolvlm
from engine.models.base import Model
from engine.models.files import OnProgress, find_model, weight_files
from engine.models.prompts import Prompts
from engine.models.weights import CheckpointWeights, RandomWeights, Weights


@dataclass(frozen=True)
class LoadedModel:
    folder: Path
    model: Model
    prompts: Prompts
    image_token: int
    end_tokens: frozenset[int]
    first_resize_edge: int


def load_model(
    config: EngineConfig, device: torch.device, dtype: torch.dtype, report: OnProgress
) -> LoadedModel:
    try:
        folder = find_model(
            config.model, with_weights=not config.random_weights, check=_read_config, report=report
        )
        report(Progress("loading"))
        weights: Weights
        if config.random_weights:
            weights = RandomWeights(device, dtype)
        else:
            weights = CheckpointWeights(weight_files(folder), device, dtype)
        return _build(folder, weights)
    except (LoadError, OSError, ValueError, SafetensorError) as error:
        raise LoadError(f"cannot load the model {config.model!r}: {error}") from error


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers fails on a malformed file in whatever way it happens to
        raise LoadError(f"its {what} cannot be used: {type(error).__name__}: {error}") from error


def _read_config(folder: Path) -> Any:
    with _reading("config.json"):
        model_type = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if model_type in smolvlm.MODEL_TYPES:
            return AutoConfig.from_pretrained(folder)
    raise LoadError(f"its type is {model_type!r}; use a SmolVLM or SmolVLM2, such as {DEFAULT_MODEL}")


def _build(folder: Path, weights: Weights) -> LoadedModel:
    config = _read_config(folder)
    with _reading("preprocessor_config.json"):
        preprocessor, _ = ImageProcessingMixin.get_image_processor_dict(folder)
        mean, std = preprocessor["image_mean"], preprocessor["image_std"]
        first_resize_edge = preprocessor["size"]["longest_edge"]
    with _reading("generation_config.json"):
        end = GenerationConfig.from_pretrained(folder).eos_token_id
    if end is None:
        raise LoadError("its generation_config.json has no eos_token_id")
    model = smolvlm.SmolVLM(config, mean, std, weights)
    with _reading("tokenizer or chat template"):
        prompts = _read_prompts(folder, smolvlm.image_markup(model.shape))
        image_tokens = prompts.encode_turn((None, "")).count(config.image_token_id)
    if image_tokens != model.shape.image_tokens:
        raise LoadError("its chat template has no place for a picture")
    return LoadedModel(
        folder=folder,
        model=model,
        prompts=prompts,
        image_token=config.image_token_id,
        end_tokens=frozenset([end] if isinstance(end, int) else end),
        first_resize_edge=first_resize_edge,
    )


def _read_prompts(folder: Path, image_markup: str) -> Prompts:
    # Older checkpoints keep the template that knows about pictures apart from the tokenizer's.
    template_file = folder / "chat_template.json"
    template = json.loads(template_file.read_bytes())["chat_template"] if template_file.exists() else None
    return Prompts(AutoTokenizer.from_pretrained(folder), template, image_markup)
