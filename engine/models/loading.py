"""Finds a model by its name, and has its family build it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from engine.config import EngineConfig, LoadError, Progress
from engine.errors import cause
from engine.kernels.fused import Ops
from engine.models.family import Family, LoadedModel, UnknownFamily, reading
from engine.models.files import OnProgress, find_model, weight_files
from engine.models.moondream.loading import MOONDREAM_2
from engine.models.products import Products
from engine.models.smolvlm.loading import SMOLVLM
from engine.models.weights import CheckpointWeights, RandomWeights, Weights

__all__ = ["FAMILIES", "UnknownFamily", "load_model"]

FAMILIES = (SMOLVLM, MOONDREAM_2)


def load_model(
    config: EngineConfig,
    device: torch.device,
    choose_products: Callable[[bool], Products],
    ops: Ops,
    report: OnProgress,
) -> LoadedModel:
    """Loads `config.model`, or raises LoadError. `choose_products` takes the family's `survives_int8`."""
    try:
        folder = find_model(
            config.model, with_weights=not config.random_weights, check=_read_config, report=report
        )
        report(Progress("loading"))
        family, settings = _read_config(folder)
        products = choose_products(family.survives_int8)
        weights: Weights
        if config.random_weights:
            weights = RandomWeights(device, products.dtype)
        else:
            weights = CheckpointWeights(weight_files(folder), device, products.dtype)
        return family.build(folder, settings, weights, ops, products, config)
    except (LoadError, OSError, ValueError, SafetensorError) as error:
        kind = UnknownFamily if isinstance(error, UnknownFamily) else LoadError
        raise kind(f"cannot load the model {config.model!r}: {error}") from error
    except RuntimeError as error:  # too little memory, or a card that this torch has no code for
        raise LoadError(f"cannot load the model {config.model!r} on {device}: {cause(error)}") from error


def _read_config(folder: Path) -> tuple[Family, Any]:
    """Returns a model's family, and its settings as that family reads them."""
    with reading("config.json"):
        written = json.loads((folder / "config.json").read_bytes())
        model_type = written.get("model_type")
        for family in FAMILIES:
            if model_type in family.model_types:
                return family, family.read_settings(folder, written)
    examples = ", or ".join(family.example for family in FAMILIES)
    raise UnknownFamily(f"its type is {model_type!r}; use {examples}")
