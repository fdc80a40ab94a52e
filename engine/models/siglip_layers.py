"""Builds SigLIP's layers from a checkpoint. SmolVLM's encoder and the search model are made of them."""

from typing import Any

import torch
from torch import Tensor

from engine.kernels.activation import GELU
from engine.kernels.fused import Norm, Ops
from engine.models.base import VisionShape
from engine.models.layers import EncoderBlock, Mlp, PatchEncoder, learned_positions
from engine.models.products import Products
from engine.models.weights import Weights


def patch_encoder(
    vision: Any,
    name: str,
    mean: list[float],
    std: list[float],
    weights: Weights,
    ops: Ops,
    products: Products,
    merge: int = 1,
) -> PatchEncoder:
    """Returns the image encoder whose tensors start with `name`. `vision` is its part of the config."""
    width, patch = vision.hidden_size, vision.patch_size
    layers, side = vision.num_hidden_layers, vision.image_size // patch
    # The stride-`patch` convolution, as a matrix.
    kernel = weights.take(f"{name}.embeddings.patch_embedding.weight", width, 3, patch, patch)
    bias = weights.take(f"{name}.embeddings.patch_embedding.bias", width)
    return PatchEncoder(
        shape=VisionShape(
            layers=layers,
            width=width,
            heads=vision.num_attention_heads,
            patch=patch,
            side=side,
            merge=merge,
        ),
        ops=ops,
        mean=torch.tensor(mean, device=weights.device) * 255,
        std=torch.tensor(std, device=weights.device) * 255,
        embed=products.linear(kernel.permute(0, 2, 3, 1).flatten(1), bias),
        positions=learned_positions(
            weights.take(f"{name}.embeddings.position_embedding.weight", side**2, width)
        ),
        blocks=encoder_blocks(vision, weights, products, name),
        norm=layer_norm(vision, weights, f"{name}.post_layernorm"),
    )


def encoder_blocks(tower: Any, weights: Weights, products: Products, name: str) -> list[EncoderBlock]:
    layers = range(tower.num_hidden_layers)
    return [_block(tower, weights, products, f"{name}.encoder.layers.{layer}") for layer in layers]


def _block(tower: Any, weights: Weights, products: Products, name: str) -> EncoderBlock:
    width, linear = tower.hidden_size, products.encoder_linear
    parts = (take_linear(weights, f"{name}.self_attn.{part}_proj", width, width) for part in "qkv")
    matrices, biases = zip(*parts, strict=True)
    return EncoderBlock(
        attention_norm=layer_norm(tower, weights, f"{name}.layer_norm1"),
        qkv=linear(torch.cat(matrices), torch.cat(biases)),
        out=linear(*take_linear(weights, f"{name}.self_attn.out_proj", width, width)),
        mlp_norm=layer_norm(tower, weights, f"{name}.layer_norm2"),
        mlp=mlp(tower, weights, products, f"{name}.mlp"),
    )


def mlp(tower: Any, weights: Weights, products: Products, name: str) -> Mlp:
    width, inner, linear = tower.hidden_size, tower.intermediate_size, products.encoder_linear
    up = linear(*take_linear(weights, f"{name}.fc1", inner, width), GELU)
    return Mlp(up, linear(*take_linear(weights, f"{name}.fc2", width, inner)))


def take_linear(weights: Weights, name: str, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
    return weights.take(f"{name}.weight", outputs, inputs), weights.take(f"{name}.bias", outputs)


def layer_norm(tower: Any, weights: Weights, name: str) -> Norm:
    weight, bias = (weights.take(f"{name}.{part}", tower.hidden_size) for part in ("weight", "bias"))
    return Norm(weight, bias, tower.layer_norm_eps)
