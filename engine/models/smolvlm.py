"""SmolVLM and SmolVLM2: a SigLIP encoder, a pixel shuffle, and a Llama decoder."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engine.config import LoadError
from engine.models.base import CachedAttention, ModelShape, RegionHead
from engine.models.layers import (
    EncoderBlock,
    LayerNorm,
    Linear,
    Mlp,
    RmsNorm,
    merge_squares,
    rotary_table,
    rotate_,
)
from engine.models.weights import Weights

MODEL_TYPES = ("idefics3", "smolvlm")


class SmolVLM:
    regions: RegionHead | None = None

    def __init__(self, config: Any, mean: list[float], std: list[float], weights: Weights) -> None:
        _refuse_other_architectures(config)
        text = config.text_config
        self._vision = _VisionEncoder(config, mean, std, weights)
        self.shape = ModelShape(
            layers=text.num_hidden_layers,
            width=text.hidden_size,
            heads=text.num_attention_heads,
            kv_heads=text.num_key_value_heads,
            head_dim=text.head_dim,
            vocab=text.vocab_size,
            context=text.max_position_embeddings,
            tile=config.vision_config.image_size,
            image_tokens=self._vision.image_tokens,
            dtype=weights.dtype,
        )
        name = "model.text_model"
        table = (text.vocab_size, text.hidden_size)
        self._embeddings = weights.take(f"{name}.embed_tokens.weight", *table)
        self._blocks = [_TextBlock(text, weights, f"{name}.layers.{i}") for i in range(self.shape.layers)]
        self._norm = RmsNorm(weights.take(f"{name}.norm.weight", text.hidden_size), text.rms_norm_eps)
        tied = config.tie_word_embeddings
        self._head = Linear(self._embeddings if tied else weights.take("lm_head.weight", *table))
        rotary = rotary_table(self.shape.context, text.head_dim, text.rope_parameters["rope_theta"])
        self._rotary = rotary.to(weights.device, weights.dtype)

    def encode(self, pixels: Tensor, places: Tensor) -> Tensor:
        return self._vision(pixels)

    def embed(self, tokens: Tensor) -> Tensor:
        return self._embeddings.index_select(0, tokens)

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> Tensor:
        cos, signed_sin = self._rotary.index_select(0, positions).unbind(1)
        heads, kv_heads, head_dim = self.shape.heads, self.shape.kv_heads, self.shape.head_dim
        for layer, block in enumerate(self._blocks):
            # [tokens, heads + 2 * kv_heads, head_dim]
            qkv = block.qkv(block.attention_norm(hidden)).unflatten(1, (-1, head_dim))
            rotate_(qkv[:, : heads + kv_heads], cos, signed_sin)
            hidden = hidden + block.out(attention(layer, qkv[:, :heads], qkv[:, heads:]).flatten(1))
            gate, up = block.gate_up(block.mlp_norm(hidden)).chunk(2, 1)
            hidden = hidden + block.down(functional.silu(gate) * up)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(self._norm(hidden))


class _TextBlock:
    def __init__(self, text: Any, weights: Weights, name: str) -> None:
        width, inner = text.hidden_size, text.intermediate_size
        query_width = text.num_attention_heads * text.head_dim
        kv_width = text.num_key_value_heads * text.head_dim

        def take(part: str, *shape: int) -> Tensor:
            return weights.take(f"{name}.{part}.weight", *shape)

        widths = {"q": query_width, "k": kv_width, "v": kv_width}
        self.attention_norm = RmsNorm(take("input_layernorm", width), text.rms_norm_eps)
        self.qkv = Linear(torch.cat([take(f"self_attn.{p}_proj", out, width) for p, out in widths.items()]))
        self.out = Linear(take("self_attn.o_proj", width, query_width))
        self.mlp_norm = RmsNorm(take("post_attention_layernorm", width), text.rms_norm_eps)
        self.gate_up = Linear(torch.cat([take(f"mlp.{p}_proj", inner, width) for p in ("gate", "up")]))
        self.down = Linear(take("mlp.down_proj", width, inner))


class _VisionEncoder:
    def __init__(self, config: Any, mean: list[float], std: list[float], weights: Weights) -> None:
        vision = config.vision_config
        name, width = "model.vision_model", vision.hidden_size
        self._patch = patch = vision.patch_size
        self._side = vision.image_size // patch  # in patches; the pixels left over are not seen
        self._shuffle = config.scale_factor
        self.image_tokens: int = (self._side // self._shuffle) ** 2
        self._dtype = weights.dtype
        self._mean = torch.tensor(mean, device=weights.device) * 255
        self._std = torch.tensor(std, device=weights.device) * 255

        # The stride-`patch` convolution, as a matrix over patches in the pixels' own order.
        kernel = weights.take(f"{name}.embeddings.patch_embedding.weight", width, 3, patch, patch)
        bias = weights.take(f"{name}.embeddings.patch_embedding.bias", width)
        self._embed = Linear(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        self._positions = weights.take(f"{name}.embeddings.position_embedding.weight", self._side**2, width)
        layers = range(vision.num_hidden_layers)
        self._blocks = [_vision_block(vision, weights, f"{name}.encoder.layers.{i}") for i in layers]
        self._norm = _layer_norm(vision, weights, f"{name}.post_layernorm")
        projection = (config.text_config.hidden_size, width * self._shuffle**2)
        self._project = Linear(weights.take("model.connector.modality_projection.proj.weight", *projection))

    def __call__(self, pixels: Tensor) -> Tensor:
        seen = self._side * self._patch
        normalised = ((pixels[:, :seen, :seen] - self._mean) / self._std).to(self._dtype)
        hidden = self._embed(merge_squares(normalised, self._patch)) + self._positions
        for block in self._blocks:
            hidden = block(hidden)  # [images, patches, width]
        grid = self._norm(hidden).unflatten(1, (self._side, self._side))
        return self._project(merge_squares(grid, self._shuffle))


def _vision_block(vision: Any, weights: Weights, name: str) -> EncoderBlock:
    width, inner = vision.hidden_size, vision.intermediate_size

    def take(part: str, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
        weight = weights.take(f"{name}.{part}.weight", outputs, inputs)
        return weight, weights.take(f"{name}.{part}.bias", outputs)

    matrices, biases = zip(*(take(f"self_attn.{p}_proj", width, width) for p in "qkv"), strict=True)
    return EncoderBlock(
        heads=vision.num_attention_heads,
        attention_norm=_layer_norm(vision, weights, f"{name}.layer_norm1"),
        qkv=Linear(torch.cat(matrices), torch.cat(biases)),
        out=Linear(*take("self_attn.out_proj", width, width)),
        mlp_norm=_layer_norm(vision, weights, f"{name}.layer_norm2"),
        mlp=Mlp(Linear(*take("mlp.fc1", inner, width), gelu=True), Linear(*take("mlp.fc2", width, inner))),
    )


def _layer_norm(vision: Any, weights: Weights, name: str) -> LayerNorm:
    weight, bias = (weights.take(f"{name}.{part}", vision.hidden_size) for part in ("weight", "bias"))
    return LayerNorm(weight, bias, vision.layer_norm_eps)


def _refuse_other_architectures(config: Any) -> None:
    """A setting that this forward pass ignored would give wrong answers with no error."""
    text = config.text_config
    if text.model_type != "llama":
        raise LoadError(f"its decoder is {text.model_type!r}; only 'llama' is supported")
    for setting, value, supported in [
        ("text_config.hidden_act", text.hidden_act, "silu"),
        ("text_config.attention_bias", text.attention_bias, False),
        ("text_config.mlp_bias", text.mlp_bias, False),
        ("text_config.rope_type", text.rope_parameters["rope_type"], "default"),
        ("vision_config.hidden_act", config.vision_config.hidden_act, "gelu_pytorch_tanh"),
    ]:
        if value != supported:
            raise LoadError(f"its {setting} is {value!r}; only {supported!r} is supported")
