"""Moondream 2, revision 2025-06-21: a SigLIP encoder, a projector, a Phi decoder and a region head."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engine.config import LoadError
from engine.models.base import CachedAttention, ModelShape, RegionHead
from engine.models.layers import EncoderBlock, LayerNorm, Linear, Mlp, merge_squares, rotary_table, rotate_
from engine.models.prompts import MoondreamPrompts
from engine.models.weights import Weights

MODEL_TYPE = "moondream1"  # as Moondream 2's config.json has it


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The published config.json holds none of these. The names are those that its `config` key may set."""

    dim: int = 2048
    ff_dim: int = 8192
    n_layers: int = 24
    n_heads: int = 32
    vocab_size: int = 51200
    max_context: int = 2048
    enc_dim: int = 1152
    enc_ff_dim: int = 4304
    enc_n_layers: int = 27
    enc_n_heads: int = 16
    enc_patch_size: int = 14
    crop_size: int = 378
    overlap_margin: int = 4  # in patches
    max_crops: int = 12
    proj_inner_dim: int = 8192
    inner_dim: int = 8192
    coord_feat_dim: int = 256
    size_feat_dim: int = 512
    coord_out_dim: int = 1024

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Sizes":
        parts = [(config.get("config") or {}).get(part, {}) for part in ("region", "vision", "text")]
        given = {name: value for part in parts for name, value in part.items()}
        if given.get("group_size"):
            raise LoadError("its weights are quantised; use the bfloat16 ones")
        return cls(**{name: int(given[name]) for name in given.keys() & cls.__dataclass_fields__})


class _Parts:
    """Every linear layer has a bias, and every norm is a LayerNorm."""

    def __init__(self, weights: Weights, name: str) -> None:
        self._weights, self._name = weights, name

    def __truediv__(self, name: object) -> "_Parts":
        return _Parts(self._weights, f"{self._name}.{name}")

    def bare(self, *shape: int) -> Tensor:
        return self._weights.take(self._name, *shape)

    def pair(self, *shape: int) -> tuple[Tensor, Tensor]:
        return (self / "weight").bare(*shape), (self / "bias").bare(shape[0])

    def linear(self, outputs: int, inputs: int, *, gelu: bool = False) -> Linear:
        return Linear(*self.pair(outputs, inputs), gelu=gelu)

    def norm(self, width: int) -> LayerNorm:
        return LayerNorm(*self.pair(width), 1e-5)

    def mlp(self, inputs: int, inner: int, outputs: int) -> Mlp:
        return Mlp((self / "fc1").linear(inner, inputs, gelu=True), (self / "fc2").linear(outputs, inner))


class Moondream:
    def __init__(self, sizes: Sizes, weights: Weights, *, tiles: bool) -> None:
        model, width = _Parts(weights, "model"), sizes.dim
        text = model / "text"
        self._vision = _Vision(sizes, model / "vision", tiles)
        self.regions: RegionHead | None = _Regions(sizes, model / "region")
        self.shape = ModelShape(
            layers=sizes.n_layers,
            width=width,
            heads=sizes.n_heads,
            kv_heads=sizes.n_heads,
            head_dim=width // sizes.n_heads,
            vocab=sizes.vocab_size,
            context=sizes.max_context,
            tile=sizes.crop_size,
            image_tokens=(sizes.crop_size // sizes.enc_patch_size) ** 2,
            dtype=weights.dtype,
            merged_tiles=1 + tiles * sizes.max_crops,
            bidirectional_image=True,
        )
        self._embeddings = (text / "wte").bare(sizes.vocab_size, width)
        self._blocks = [
            (
                (block / "ln").norm(width),
                (block / "attn.qkv").linear(3 * width, width),
                (block / "attn.proj").linear(width, width),
                (block / "mlp").mlp(width, sizes.ff_dim, width),
            )
            for block in (text / "blocks" / layer for layer in range(sizes.n_layers))
        ]
        self._norm = (text / "post_ln").norm(width)
        head, bias = (text / "lm_head").pair(sizes.vocab_size, width)
        bias[MoondreamPrompts.ANSWER] = -torch.inf  # it starts an answer, and is never part of one
        self._head = Linear(head, bias)
        rotary = rotary_table(sizes.max_context, self.shape.head_dim // 2, 10_000)
        self._rotary = rotary.to(weights.device, weights.dtype)

    def encode(self, pixels: Tensor, places: Tensor) -> Tensor:
        return self._vision(pixels, places)

    def embed(self, tokens: Tensor) -> Tensor:
        return self._embeddings.index_select(0, tokens)

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> Tensor:
        cos, signed_sin = self._rotary.index_select(0, positions).unbind(1)
        heads, head_dim = self.shape.heads, self.shape.head_dim
        for layer, (norm, project, out, mlp) in enumerate(self._blocks):
            normed = norm(hidden)
            qkv = project(normed).unflatten(1, (-1, head_dim))  # [tokens, 3 * heads, head_dim]
            rotate_(qkv[:, : 2 * heads, : head_dim // 2], cos, signed_sin)
            hidden = hidden + out(attention(layer, qkv[:, :heads], qkv[:, heads:]).flatten(1)) + mlp(normed)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(self._norm(hidden))


class _Vision:
    def __init__(self, sizes: Sizes, vision: _Parts, tiles: bool) -> None:
        width, self._patch = sizes.enc_dim, sizes.enc_patch_size
        self._side = sizes.crop_size // self._patch
        kernel, bias = (vision / "patch_emb").pair(width, 3 * self._patch**2)
        self._embed = Linear(kernel.unflatten(1, (3, -1)).transpose(1, 2).flatten(1), bias)  # channels last
        self._positions = (vision / "pos_emb").bare(1, self._side**2, width)
        self._blocks = [
            EncoderBlock(
                heads=sizes.enc_n_heads,
                attention_norm=(block / "ln1").norm(width),
                qkv=(block / "attn.qkv").linear(3 * width, width),
                out=(block / "attn.proj").linear(width, width),
                mlp_norm=(block / "ln2").norm(width),
                mlp=(block / "mlp").mlp(width, sizes.enc_ff_dim, width),
            )
            for block in (vision / "blocks" / layer for layer in range(sizes.enc_n_layers))
        ]
        self._norm = (vision / "post_ln").norm(width)
        self._project = (vision / "proj_mlp").mlp(2 * width, sizes.proj_inner_dim, sizes.dim)
        self._pooling = _pooling(self._side, sizes).to(bias.device) if tiles else None

    def __call__(self, pixels: Tensor, places: Tensor) -> Tensor:
        normalised = (pixels / 127.5 - 1).to(self._positions.dtype)
        hidden = self._embed(merge_squares(normalised, self._patch)) + self._positions
        for block in self._blocks:
            hidden = block(hidden)
        overview = self._norm(hidden)  # [tiles, patches, width]
        # A picture of one tile is its own detail, and is encoded once.
        detail = overview if self._pooling is None else self._pool(self._pooling, overview, places)
        return self._project(torch.cat([overview, detail], 2))

    def _pool(self, pooling: Tensor, features: Tensor, places: Tensor) -> Tensor:
        """Joining tiles and averaging them down is linear, so one graph of products serves any grid."""
        overview, rows, columns, row, column, alone = places.T
        grids = features.float().unflatten(1, (self._side, self._side))  # [tiles, side, side, width]
        down = torch.einsum("tay,tyxw->taxw", pooling[rows, row], grids)
        shares = torch.einsum("tbx,taxw->tabw", pooling[columns, column], down)
        belongs = torch.arange(len(places), device=places.device)[:, None] == overview  # [tiles, tiles]
        pooled = (belongs.float() @ shares.flatten(1)).view(features.shape).to(features.dtype)
        return torch.where(alone[:, None, None] > 0, features, pooled)


def _pooling(side: int, sizes: Sizes) -> Tensor:
    """[count, index, side, side]: along one axis, what the index-th of count tiles adds to the average."""
    margin, stride = sizes.overlap_margin, side - 2 * sizes.overlap_margin
    table = torch.zeros(1 + sizes.max_crops, sizes.max_crops, side, side)
    for count in range(1, 1 + sizes.max_crops):
        average = functional.adaptive_avg_pool1d(torch.eye(count * stride + 2 * margin), side).T
        for index in range(count):  # a margin that faces another tile is left out
            first, end = margin * (index > 0), side - margin * (index < count - 1)
            table[count, index, :, first:end] = average[:, index * stride + first : index * stride + end]
    return table


class _Regions:
    """Reads a value from the hidden state before its last norm, and embeds it to be fed back."""

    coordinate_token, size_token = 5, 6

    def __init__(self, sizes: Sizes, region: _Parts) -> None:
        width, self._bins = sizes.dim, sizes.coord_out_dim
        self._coordinate_features = (region / "coord_features").bare(1, sizes.coord_feat_dim // 2)
        self._size_features = (region / "size_features").bare(2, sizes.size_feat_dim // 2)
        self._encode_coordinate = (region / "coord_encoder").linear(width, sizes.coord_feat_dim)
        self._encode_size = (region / "size_encoder").linear(width, sizes.size_feat_dim)
        self._decode_coordinate = (region / "coord_decoder").mlp(width, sizes.inner_dim, self._bins)
        self._decode_size = (region / "size_decoder").mlp(width, sizes.inner_dim, 2 * self._bins)

    def __call__(self, hidden: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        coordinate = self._decode_coordinate(hidden).argmax(1, keepdim=True) / self._bins  # [samples, 1]
        size_bins = self._decode_size(hidden).unflatten(1, (2, -1)).argmax(2)  # [samples, 2]
        size = 2 ** (size_bins / (self._bins - 1) * 10 - 10)
        is_size = (token == self.size_token)[:, None]
        return torch.where(is_size, size, coordinate), torch.where(
            is_size,
            self._encode_size(_fourier(size, self._size_features)),
            self._encode_coordinate(_fourier(coordinate, self._coordinate_features)),
        )


def _fourier(values: Tensor, features: Tensor) -> Tensor:
    """In the model's own dtype, as it was trained."""
    angles = 2 * math.pi * values.to(features.dtype) @ features
    return torch.cat([angles.cos(), angles.sin()], 1)
