"""SmolVLM and SmolVLM2: a SigLIP encoder, a pixel shuffle, and a Llama decoder."""

from typing import Any

import torch
from torch import Tensor

from engine.config import LoadError
from engine.kernels.fused import Norm, Ops
from engine.models.base import CachedAttention, ModelShape, RegionHead, VisionShape
from engine.models.layers import EncoderBlock, Mlp, OutputHead, PatchEncoder, rotary_table
from engine.models.products import Products
from engine.models.weights import Weights


class SmolVLM:
    regions: RegionHead | None = None

    def __init__(
        self,
        config: Any,
        mean: list[float],
        std: list[float],
        weights: Weights,
        ops: Ops,
        products: Products,
        shortlist: tuple[int, ...],
    ) -> None:
        _refuse_other_architectures(config)
        text = config.text_config
        self._ops, self._shuffle, self.shortlist = ops, config.scale_factor, shortlist
        self._encoder = _patch_encoder(config, mean, std, weights, ops, products)
        vision = self._encoder.shape
        projection = (text.hidden_size, vision.width * self._shuffle**2)
        self._project = products.linear(
            weights.take("model.connector.modality_projection.proj.weight", *projection)
        )
        self.shape = ModelShape(
            layers=text.num_hidden_layers,
            width=text.hidden_size,
            heads=text.num_attention_heads,
            kv_heads=text.num_key_value_heads,
            head_dim=text.head_dim,
            vocab=text.vocab_size,
            context=text.max_position_embeddings,
            tile=config.vision_config.image_size,
            image_tokens=(vision.side // self._shuffle) ** 2,
            vision=vision,
            dtype=weights.dtype,
            reuses_tokens=True,
        )
        name = "model.text_model"
        table = (text.vocab_size, text.hidden_size)
        self._embeddings = weights.take(f"{name}.embed_tokens.weight", *table)
        self._blocks = [
            _TextBlock(text, weights, products, f"{name}.layers.{i}") for i in range(self.shape.layers)
        ]
        self._norm = Norm(weights.take(f"{name}.norm.weight", text.hidden_size), None, text.rms_norm_eps)
        tied = config.tie_word_embeddings
        head = self._embeddings if tied else weights.take("lm_head.weight", *table)
        self._head = OutputHead(head, None, shortlist, products)
        rotary = rotary_table(self.shape.context, text.head_dim, text.rope_parameters["rope_theta"])
        self._rotary = rotary.to(weights.device, weights.dtype)

    def encode(self, pixels: Tensor, tile: Tensor, patch: Tensor, attention: CachedAttention) -> Tensor:
        return self._encoder(pixels, tile, patch, attention)

    def project(self, features: Tensor, places: Tensor) -> Tensor:
        squares = self.shape.vision.side // self._shuffle  # along a side; each becomes one position
        grid = features.unflatten(1, (squares, self._shuffle, squares, self._shuffle)).transpose(2, 3)
        return self._project(grid.flatten(3).flatten(1, 2))

    def embed(self, tokens: Tensor) -> Tensor:
        return self._embeddings.index_select(0, tokens)

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> tuple[Tensor, Tensor]:
        rotary, update = self._rotary.index_select(0, positions), None
        for layer, block in enumerate(self._blocks):
            hidden, normed = self._ops.add_norm(hidden, update, block.attention_norm)
            qkv = block.qkv(normed).view(hidden.shape[0], -1, self.shape.head_dim)
            attended = attention(layer, qkv, rotary).flatten(1)
            if block is not self._blocks[-1]:
                hidden, update = self._after_attention(block, hidden, attended)
        return hidden, attended

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        return self._ops.add_norm(*self._after_attention(self._blocks[-1], hidden, attended), self._norm)[1]

    def _after_attention(
        self, block: "_TextBlock", hidden: Tensor, attended: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the hidden state, and the update that is still to be added to it."""
        hidden, normed = self._ops.add_norm(hidden, block.out(attended), block.mlp_norm)
        return hidden, block.down(self._ops.swiglu(block.gate_up(normed)))

    def logits(self, hidden: Tensor, *, short: bool = False) -> Tensor:
        return self._head(hidden, short)


class _TextBlock:
    def __init__(self, text: Any, weights: Weights, products: Products, name: str) -> None:
        width, inner, linear = text.hidden_size, text.intermediate_size, products.linear
        query_width = text.num_attention_heads * text.head_dim
        kv_width = text.num_key_value_heads * text.head_dim

        def take(part: str, *shape: int) -> Tensor:
            return weights.take(f"{name}.{part}.weight", *shape)

        widths = {"q": query_width, "k": kv_width, "v": kv_width}
        self.attention_norm = Norm(take("input_layernorm", width), None, text.rms_norm_eps)
        self.qkv = linear(torch.cat([take(f"self_attn.{p}_proj", out, width) for p, out in widths.items()]))
        self.out = linear(take("self_attn.o_proj", width, query_width))
        self.mlp_norm = Norm(take("post_attention_layernorm", width), None, text.rms_norm_eps)
        self.gate_up = linear(torch.cat([take(f"mlp.{p}_proj", inner, width) for p in ("gate", "up")]))
        self.down = linear(take("mlp.down_proj", width, inner))


def _patch_encoder(
    config: Any, mean: list[float], std: list[float], weights: Weights, ops: Ops, products: Products
) -> PatchEncoder:
    vision = config.vision_config
    name, width, patch = "model.vision_model", vision.hidden_size, vision.patch_size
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
            merge=config.scale_factor,
        ),
        ops=ops,
        mean=torch.tensor(mean, device=weights.device) * 255,
        std=torch.tensor(std, device=weights.device) * 255,
        embed=products.linear(kernel.permute(0, 2, 3, 1).flatten(1), bias),
        positions=weights.take(f"{name}.embeddings.position_embedding.weight", side**2, width),
        blocks=[
            _vision_block(vision, weights, products, f"{name}.encoder.layers.{i}") for i in range(layers)
        ],
        norm=_layer_norm(vision, weights, f"{name}.post_layernorm"),
    )


def _vision_block(vision: Any, weights: Weights, products: Products, name: str) -> EncoderBlock:
    width, inner, linear = vision.hidden_size, vision.intermediate_size, products.encoder_linear

    def take(part: str, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
        weight = weights.take(f"{name}.{part}.weight", outputs, inputs)
        return weight, weights.take(f"{name}.{part}.bias", outputs)

    matrices, biases = zip(*(take(f"self_attn.{p}_proj", width, width) for p in "qkv"), strict=True)
    return EncoderBlock(
        attention_norm=_layer_norm(vision, weights, f"{name}.layer_norm1"),
        qkv=linear(torch.cat(matrices), torch.cat(biases)),
        out=linear(*take("self_attn.out_proj", width, width)),
        mlp_norm=_layer_norm(vision, weights, f"{name}.layer_norm2"),
        mlp=Mlp(linear(*take("mlp.fc1", inner, width), gelu=True), linear(*take("mlp.fc2", width, inner))),
    )


def _layer_norm(vision: Any, weights: Weights, name: str) -> Norm:
    weight, bias = (weights.take(f"{name}.{part}", vision.hidden_size) for part in ("weight", "bias"))
    return Norm(weight, bias, vision.layer_norm_eps)


def _refuse_other_architectures(config: Any) -> None:
    """Raises LoadError for a setting that this forward pass would ignore, and so answer wrongly."""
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
