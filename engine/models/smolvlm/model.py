"""SmolVLM and SmolVLM2: a SigLIP encoder, a pixel shuffle, and a Llama decoder."""

from typing import Any

from torch import Tensor

from engine.kernels.fused import Ops
from engine.models.base import CachedAttention, ModelShape, PatchPlaces, RegionHead
from engine.models.family import require_settings
from engine.models.layers import rotary_table
from engine.models.llama import LlamaDecoder
from engine.models.products import Products
from engine.models.siglip_layers import patch_encoder
from engine.models.weights import Weights


class SmolVLM(LlamaDecoder):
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
        self._shuffle = config.scale_factor
        self._encoder = patch_encoder(
            config.vision_config, "model.vision_model", mean, std, weights, ops, products, self._shuffle
        )
        vision = self._encoder.shape
        projection = (text.hidden_size, vision.width * self._shuffle**2)
        self._project = products.encoder_linear(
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
        super().__init__(config, "model.text_model", weights, ops, products, shortlist)
        rotary = rotary_table(self.shape.context, text.head_dim, text.rope_parameters["rope_theta"])
        self._rotary = rotary.to(weights.device, weights.dtype)

    def encode(self, pixels: Tensor, places: PatchPlaces, attention: CachedAttention) -> Tensor:
        return self._encoder(pixels, places, attention)

    def project(self, features: Tensor, places: Tensor) -> Tensor:
        squares = self.shape.vision.side // self._shuffle  # along a side; each becomes one position
        grid = features.unflatten(1, (squares, self._shuffle, squares, self._shuffle)).transpose(2, 3)
        return self._project(grid.flatten(3).flatten(1, 2))

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> tuple[Tensor, Tensor]:
        return self.run_layers(hidden, self._rotary.index_select(0, positions[0]), attention)


def _refuse_other_architectures(config: Any) -> None:
    text = config.text_config
    require_settings(("decoder", text.model_type, "llama"))
    require_settings(
        ("text_config.hidden_act", text.hidden_act, "silu"),
        ("text_config.attention_bias", text.attention_bias, False),
        ("text_config.mlp_bias", text.mlp_bias, False),
        ("text_config.rope_type", text.rope_parameters["rope_type"], "default"),
        ("vision_config.hidden_act", config.vision_config.hidden_act, "gelu_pytorch_tanh"),
    )
