"""Replaces the timm ResNet that DETR checkpoints name, which needs torchvision, with transformers' own."""

from typing import Any

from transformers import ResNetConfig

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def without_timm(config: Any) -> dict[str, str] | None:
    """Puts transformers' ResNet in the config where it can, and returns how the tensors are then renamed."""
    backbone = getattr(config, "backbone_config", None)
    is_plain = getattr(backbone, "output_stride", None) is None
    if not (
        backbone and backbone.model_type == "timm_backbone" and backbone.backbone in _DEPTHS and is_plain
    ):
        return None
    config.backbone_config = ResNetConfig(depths=_DEPTHS[backbone.backbone])
    config.backbone_config.out_indices = backbone.out_indices
    names = {}
    for timm, own in [("conv", "convolution"), ("bn", "normalization")]:
        names[rf"model\.{timm}1\."] = f"model.embedder.embedder.{own}."
        parts = {f"{timm}{number + 1}": f"layer.{number}" for number in range(3)}
        parts[rf"downsample\.{int(timm == 'bn')}"] = "shortcut"
        for stage, depth in enumerate(_DEPTHS[backbone.backbone]):
            for block in range(depth):
                for theirs, ours in parts.items():
                    place = f"model.encoder.stages.{stage}.layers.{block}.{ours}.{own}."
                    names[rf"model\.layer{stage + 1}\.{block}\.{theirs}\."] = place
    return names
