"""Finds a model by its name, and has its family build it."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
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
from engine.models.qwen3_vl.loading import QWEN3_VL
from engine.models.smolvlm.loading import SMOLVLM
from engine.models.weights import CheckpointWeights, Weights

__all__ = ["FAMILIES", "UnknownFamily", "load_model"]

log = logging.getLogger(__name__)

FAMILIES = (SMOLVLM, MOONDREAM_2, QWEN3_VL)


def load_model(
    config: EngineConfig,
    device: torch.device,
    choose_products: Callable[[bool], Products],
    ops: Ops,
    report: OnProgress,
    random_weights: Callable[[torch.device, torch.dtype], Weights],
) -> LoadedModel:
    """Loads `config.model`, or raises LoadError. `choose_products` takes the family's `is_measured`."""
    try:
        with _model_folder(config, report) as folder:
            report(Progress("loading"))
            family, settings = _read_config(folder)
            products = choose_products(family.is_measured)
            weights: Weights
            if config.random_weights:
                weights = random_weights(device, products.dtype)
            else:
                weights = CheckpointWeights(weight_files(folder), device, products.dtype)
            loaded = family.build(folder, settings, weights, ops, products, config)
            return replace(
                loaded, is_measured=family.is_measured, reads_only_english=family.reads_only_english
            )
    except (LoadError, OSError, ValueError, SafetensorError) as error:
        kind = UnknownFamily if isinstance(error, UnknownFamily) else LoadError
        raise kind(f"cannot load the model {config.model!r}: {error}") from error
    except RuntimeError as error:  # too little memory, or a card that this torch has no code for
        raise LoadError(f"cannot load the model {config.model!r} on {device}: {cause(error)}") from error


@contextmanager
def _model_folder(config: EngineConfig, report: OnProgress) -> Iterator[Path]:
    """Gives the model's folder. Random weights can do with a family's stand-in for it."""
    name, is_random = config.model, config.random_weights
    with ExitStack() as stack:
        try:
            folder = find_model(name, with_weights=not is_random, check=_read_config, report=report)
        except LoadError as error:
            write = next((family.stand_ins[name] for family in FAMILIES if name in family.stand_ins), None)
            if not (write and is_random):
                raise
            log.warning("%s runs with built-in shapes and a stand-in tokenizer, since %s", name, error)
            write(folder := Path(stack.enter_context(TemporaryDirectory())))
        yield folder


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
