"""Builds a SmolVLM from its folder."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.image_processing_base import ImageProcessingMixin

from engine.config import DEFAULT_MODEL, EngineConfig, LoadError
from engine.kernels.fused import Ops
from engine.models.family import Family, LoadedModel, reading
from engine.models.products import Products
from engine.models.prompts import Layout
from engine.models.smolvlm.model import SmolVLM
from engine.models.smolvlm.prompts import SmolPrompts
from engine.models.smolvlm.tiling import SmolTiling
from engine.models.vocabulary import Vocabulary
from engine.models.weights import Weights
from engine.request import Branch


def _build(
    folder: Path, settings: Any, weights: Weights, ops: Ops, products: Products, config: EngineConfig
) -> LoadedModel:
    with reading("preprocessor_config.json"):
        preprocessor, _ = ImageProcessingMixin.get_image_processor_dict(folder)
        mean, std = preprocessor["image_mean"], preprocessor["image_std"]
        longest_edge = preprocessor["size"]["longest_edge"]
    with reading("generation_config.json"):
        end = GenerationConfig.from_pretrained(folder).eos_token_id
    if end is None:
        raise LoadError("its generation_config.json has no eos_token_id")
    with reading("tokenizer or chat template"):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        shortlist = Vocabulary(tokenizer.backend_tokenizer).yes_and_no()
    model = SmolVLM(settings, mean, std, weights, ops, products, shortlist)
    with reading("tokenizer or chat template"):
        # Older checkpoints keep the template that knows about pictures apart from the tokenizer's.
        file = folder / "chat_template.json"
        template = json.loads(file.read_bytes())["chat_template"] if file.exists() else None
        prompts = SmolPrompts(tokenizer, template, model.shape.image_tokens)
        picture = Layout(model.shape.vision.token_grid(model.shape.tile, model.shape.tile))
        image_tokens = prompts.encode((picture,), Branch("")).count(settings.image_token_id)
    if image_tokens != model.shape.image_tokens:
        raise LoadError("its chat template has no place for a picture")
    ends = frozenset([end] if isinstance(end, int) else end)
    tiling = SmolTiling(
        side=model.shape.tile, longest_edge=longest_edge, exact=config.exact, detail=config.tiles
    )
    return LoadedModel(
        folder,
        model,
        prompts.vocabulary,
        prompts,
        ends,
        tiling,
        weights.sizes,
        products,
        processor_options={"do_image_splitting": config.tiles},
    )


SMOLVLM = Family(
    model_types=("idefics3", "smolvlm"),
    example=f"a SmolVLM, such as {DEFAULT_MODEL}",
    is_measured=True,
    reads_only_english=True,
    read_settings=lambda folder, _: AutoConfig.from_pretrained(folder),
    build=_build,
)
