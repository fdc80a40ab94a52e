"""From a model's name to its forward pass, its prompts and its tiling."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.image_processing_base import ImageProcessingMixin

from engine.config import DEFAULT_MODEL, MOONDREAM, EngineConfig, LoadError, Progress
from engine.errors import cause
from engine.kernels.fused import Ops
from engine.models.base import Model
from engine.models.files import OnProgress, find_model, moondream_tokenizer, weight_files
from engine.models.moondream import model as moondream
from engine.models.products import Products
from engine.models.prompts import MoondreamPrompts, Prompts, SmolPrompts
from engine.models.smolvlm import model as smolvlm
from engine.models.vocabulary import Vocabulary
from engine.models.weights import CheckpointWeights, RandomWeights, Weights
from engine.request import Branch, Grid
from engine.vision.tiling import OverlapTiling, SmolTiling, Tiling

_GPT2_END = 50256


@dataclass(frozen=True)
class LoadedModel:
    folder: Path
    model: Model
    vocabulary: Vocabulary
    prompts: Prompts
    end_tokens: frozenset[int]
    tiling: Tiling
    sizes: dict[str, int]  # of its tensors, by name
    products: Products


def load_model(
    config: EngineConfig,
    device: torch.device,
    choose_products: Callable[[bool], Products],
    ops: Ops,
    report: OnProgress,
) -> LoadedModel:
    """`choose_products` is told whether the family's answers are known to survive an 8-bit encoder."""
    try:
        folder = find_model(
            config.model, with_weights=not config.random_weights, check=_read_config, report=report
        )
        report(Progress("loading"))
        settings = _read_config(folder)
        is_moondream = isinstance(settings, moondream.Sizes)
        products = choose_products(not is_moondream)
        weights: Weights
        if config.random_weights:
            weights = RandomWeights(device, products.dtype)
        else:
            weights = CheckpointWeights(weight_files(folder), device, products.dtype)
        build = _build_moondream if is_moondream else _build_smolvlm
        return build(folder, settings, weights, ops, products, config)
    except (LoadError, OSError, ValueError, SafetensorError) as error:
        raise LoadError(f"cannot load the model {config.model!r}: {error}") from error
    except (
        RuntimeError
    ) as error:  # the device's: too little memory, or a card that this torch has no code for
        raise LoadError(f"cannot load the model {config.model!r} on {device}: {cause(error)}") from error


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers fails on a malformed file in whatever way it happens to
        raise LoadError(f"its {what} cannot be used: {type(error).__name__}: {error}") from error


def _read_config(folder: Path) -> Any:
    with _reading("config.json"):
        written = json.loads((folder / "config.json").read_bytes())
        model_type = written.get("model_type")
        if model_type in smolvlm.MODEL_TYPES:
            return AutoConfig.from_pretrained(folder)
        if model_type == moondream.MODEL_TYPE:
            return moondream.Sizes.from_config(written)
    raise LoadError(f"its type is {model_type!r}; use a SmolVLM, such as {DEFAULT_MODEL}, or {MOONDREAM}")


def _build_smolvlm(
    folder: Path, settings: Any, weights: Weights, ops: Ops, products: Products, config: EngineConfig
) -> LoadedModel:
    with _reading("preprocessor_config.json"):
        preprocessor, _ = ImageProcessingMixin.get_image_processor_dict(folder)
        mean, std = preprocessor["image_mean"], preprocessor["image_std"]
        longest_edge = preprocessor["size"]["longest_edge"]
    with _reading("generation_config.json"):
        end = GenerationConfig.from_pretrained(folder).eos_token_id
    if end is None:
        raise LoadError("its generation_config.json has no eos_token_id")
    with _reading("tokenizer or chat template"):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        shortlist = Vocabulary(tokenizer.backend_tokenizer).yes_and_no()
    model = smolvlm.SmolVLM(settings, mean, std, weights, ops, products, shortlist)
    with _reading("tokenizer or chat template"):
        # Older checkpoints keep the template that knows about pictures apart from the tokenizer's.
        file = folder / "chat_template.json"
        template = json.loads(file.read_bytes())["chat_template"] if file.exists() else None
        prompts = SmolPrompts(tokenizer, template, model.shape.image_tokens)
        image_tokens = prompts.encode((Grid(),), Branch("")).count(settings.image_token_id)
    if image_tokens != model.shape.image_tokens:
        raise LoadError("its chat template has no place for a picture")
    ends = frozenset([end] if isinstance(end, int) else end)
    tiling = SmolTiling(
        side=model.shape.tile, longest_edge=longest_edge, exact=config.exact, detail=config.tiles
    )
    return LoadedModel(folder, model, prompts.vocabulary, prompts, ends, tiling, weights.sizes, products)


def _build_moondream(
    folder: Path, sizes: moondream.Sizes, weights: Weights, ops: Ops, products: Products, config: EngineConfig
) -> LoadedModel:
    vocabulary = Vocabulary(_read_moondream_tokenizer(folder))
    try:
        model = moondream.Moondream(
            sizes, weights, ops, products, vocabulary.yes_and_no(), tiles=config.tiles
        )
        weights.check_all_taken()
    except LoadError as error:
        raise LoadError(f"{error}; only the layout of the revision 2025-06-21 is supported") from None
    tiling = OverlapTiling(
        side=sizes.crop_size,
        margin=sizes.overlap_margin * sizes.enc_patch_size,
        max_tiles=sizes.max_crops,
        exact=config.exact,
        detail=config.tiles,
    )
    prompts = MoondreamPrompts(vocabulary, model.shape.image_tokens)
    return LoadedModel(
        folder, model, vocabulary, prompts, frozenset([prompts.END]), tiling, weights.sizes, products
    )


def _read_moondream_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer that is published beside the weights is an older one, and gives nonsense with them."""
    own = folder / "tokenizer.json"
    with _reading("tokenizer"):
        tokenizer = Tokenizer.from_file(str(own)) if own.exists() else None
    if tokenizer is None or tokenizer.token_to_id("<|endoftext|>") == _GPT2_END:
        tokenizer = Tokenizer.from_file(str(moondream_tokenizer()))
    tokenizer.add_special_tokens([tokenizer.id_to_token(i) for i in range(MoondreamPrompts.CONTROL_TOKENS)])
    return tokenizer
