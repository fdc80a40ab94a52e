"""What the transformers runner loads, and what it has loaded. This module imports no torch."""

from dataclasses import dataclass, field
from typing import ClassVar

from engine.config import EngineConfig, ModelInfo
from engine.request import Branch, Locate
from engine.vision.tiling import NoTiling, Tiling


@dataclass(frozen=True, kw_only=True)
class TransformersConfig:
    """An image-text model that transformers' `generate` runs."""

    runner: ClassVar[str] = "transformers"
    model: str
    device: str = "auto"
    dtype: str = "auto"
    random_weights: bool = False
    tiles: bool = False  # the processor's own tiling, for fine detail
    trust_remote_code: bool = False  # run the Python files that come with the model

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise ValueError("model must be a hub id or a folder")
        EngineConfig(device=self.device, dtype=self.dtype)  # checks the two names


@dataclass(frozen=True, kw_only=True)
class TransformersInfo(ModelInfo):
    """What the transformers runner has loaded."""

    runner = "transformers"
    locates = False
    has_features = False

    model: str
    device: str
    dtype: str
    random_weights: bool
    tiles: bool = False
    tiling: Tiling = field(default_factory=NoTiling)
    context: int = 0
    reads_only_english: bool = False
    fallbacks: tuple[str, ...] = ()

    def check_pictures(self, count: int) -> None:
        """Takes any number. A processor that does not will fail that request alone."""

    def check_branch(self, branch: Branch) -> None:
        if isinstance(branch.constraint, Locate):
            raise ValueError(f"{self.model} gives no boxes or points through transformers; a detector does")
