"""SigLIP's two towers, which embed pictures and texts alike. Without transformers, they start fast."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from engine.config import DEFAULT_SEARCH_MODEL, LoadError
from engine.kernels import Kernels
from engine.kernels.attention import Block
from engine.kernels.fused import TorchOps
from engine.models.base import PatchPlaces
from engine.models.family import reading, require_settings
from engine.models.layers import run_blocks
from engine.models.products import Products
from engine.models.siglip_layers import encoder_blocks, layer_norm, mlp, patch_encoder, take_linear
from engine.models.weights import CheckpointWeights
from engine.request import Pixels

# config.json leaves out what is as in the base model.
_BASE = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
    "image_size": 224,
    "patch_size": 16,
    "max_position_embeddings": 64,
}


class SiglipSettings(NamedTuple):
    vision: Any
    text: Any
    mean: list[float]
    std: list[float]


def read_settings(folder: Path) -> SiglipSettings:
    """Reads a model's small files. Raises LoadError."""
    with reading("config.json"):
        written = json.loads((folder / "config.json").read_bytes())
        kind = written.get("model_type")
    if kind != "siglip":
        raise LoadError(f"its type is {kind!r}; use a SigLIP of one size, such as {DEFAULT_SEARCH_MODEL}")
    with reading("config.json or preprocessor_config.json"):
        vision, text = (SimpleNamespace(**_BASE | written[f"{name}_config"]) for name in ("vision", "text"))
        require_settings(*(("hidden_act", tower.hidden_act, _BASE["hidden_act"]) for tower in (vision, text)))
        preprocessor = json.loads((folder / "preprocessor_config.json").read_bytes())
        return SiglipSettings(vision, text, preprocessor["image_mean"], preprocessor["image_std"])


class ImageTower:
    def __init__(
        self, settings: SiglipSettings, weights: CheckpointWeights, products: Products, kernels: Kernels
    ) -> None:
        vision, head, width = settings.vision, "vision_model.head", settings.vision.hidden_size
        self._encoder = patch_encoder(
            vision, "vision_model", settings.mean, settings.std, weights, kernels.ops, products
        )
        shape, device = self._encoder.shape, weights.device
        patches = torch.arange(shape.patches, device=device)
        sides = torch.full_like(patches, shape.side)
        self._places = PatchPlaces(patches // shape.side, patches % shape.side, sides, sides)
        self._kv_dtype = kernels.rounded or weights.dtype
        block = torch.tensor([Block(0, shape.patches, 0, 0, 0, 0, open_end=shape.patches)], dtype=torch.int32)
        self._attend = kernels.patch_attention.plan(block, patches.int()[None])
        # The head pools the patches by attending to them from one learned query.
        matrix = weights.take(f"{head}.attention.in_proj_weight", 3 * width, width)
        bias = weights.take(f"{head}.attention.in_proj_bias", 3 * width)
        probe = weights.take(f"{head}.probe", 1, 1, width)[0]
        self._query = functional.linear(probe, matrix[:width], bias[:width]).view(1, shape.heads, -1)
        self._keys_and_values = products.linear(matrix[width:], bias[width:])
        self._out = products.linear(*take_linear(weights, f"{head}.attention.out_proj", width, width))
        self._norm = layer_norm(vision, weights, f"{head}.layernorm")
        self._mlp = mlp(vision, weights, Products(products.dtype, products.library), f"{head}.mlp")

    def __call__(self, tile: Pixels) -> Tensor:
        """Embeds a square of the model's size."""
        shape = self._encoder.shape
        heads, side, patch = shape.heads, shape.side, shape.patch
        pixels = torch.tensor(tile, device=self._query.device).view(side, patch, side, patch, 3)

        def attend(_: int, qkv: Tensor, __: Tensor | None) -> Tensor:
            return self._attend(qkv[:, :heads], qkv[:, heads:].to(self._kv_dtype))

        features = self._encoder(pixels.transpose(1, 2).flatten(0, 1), self._places, attend)
        keys, values = self._keys_and_values(features).unflatten(1, (2, heads, -1)).unbind(1)
        pooled = self._out(_attention(self._query, keys, values).flatten(1))
        pooled, normed = TorchOps().add_norm(pooled, None, self._norm)
        return (pooled + self._mlp(normed))[0]


class TextTower:
    """Its table of tokens is half of the model, and stays on the disk."""

    def __init__(
        self, folder: Path, settings: SiglipSettings, weights: CheckpointWeights, products: Products
    ) -> None:
        text, name, width = settings.text, "text_model", settings.text.hidden_size
        length = text.max_position_embeddings
        with reading("tokenizer"):
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            padding = json.loads((folder / "tokenizer_config.json").read_bytes())["pad_token"]
            self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id(padding))
        self._tokenizer.enable_truncation(length)
        self._tokenizer.encode_special_tokens = True  # `<eos>` in a caller's text stays text
        self._weights, self._heads = weights, text.num_attention_heads
        self._positions = weights.take(f"{name}.embeddings.position_embedding.weight", length, width)
        self._blocks = encoder_blocks(text, weights, products, name)
        self._norm = layer_norm(text, weights, f"{name}.final_layer_norm")
        self._head = products.linear(
            *take_linear(weights, f"{name}.head", settings.vision.hidden_size, width)
        )

    def __call__(self, text: str) -> Tensor:
        """Embeds as much of a text as the model reads. It was trained on lower case."""
        text.encode()  # a lone surrogate gets a clear error here, an obscure one from the tokenizer
        tokens = self._tokenizer.encode(text.lower()).ids
        hidden = self._weights.take_rows("text_model.embeddings.token_embedding.weight", tokens)

        def attend(_: int, qkv: Tensor, __: Tensor | None) -> Tensor:
            return _attention(*qkv.chunk(3, 1))

        head_dim = hidden.shape[1] // self._heads
        features = run_blocks(self._blocks, self._norm, TorchOps(), head_dim, hidden, self._positions, attend)
        return self._head(features[-1:])[0]


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Lets every query see every key. Each is [tokens, heads, head_dim]."""
    queries, keys, values = (part.transpose(0, 1)[None] for part in (queries, keys, values))
    return functional.scaled_dot_product_attention(queries, keys, values)[0].transpose(0, 1)
