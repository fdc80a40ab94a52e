"""transformers' own `generate` on the engine's tiles and prompt tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.image_processing_base import ImageProcessingMixin
from transformers.utils import logging

from engine.config import EngineInfo
from engine.request import Pixels


class Baseline:
    def __init__(self, folder: Path, info: EngineInfo) -> None:
        logging.disable_progress_bar()
        self._dtype = getattr(torch, info.dtype)
        self._device = torch.device(info.device)
        model: Any
        if info.random_weights:
            model = AutoModelForImageTextToText.from_config(
                AutoConfig.from_pretrained(folder), dtype=self._dtype
            )
        else:
            model = AutoModelForImageTextToText.from_pretrained(folder, dtype=self._dtype)
        self.model = model.to(self._device).eval()
        preprocessor, _ = ImageProcessingMixin.get_image_processor_dict(folder)
        self._mean = torch.tensor(preprocessor["image_mean"], device=self._device)
        self._std = torch.tensor(preprocessor["image_std"], device=self._device)

    def planes(self, tiles: list[Pixels]) -> Tensor:
        """Normalises the tiles -> float32 [tiles, 3, tile, tile]"""
        pixels = torch.from_numpy(np.stack(tiles)).to(self._device)
        return ((pixels / 255 - self._mean) / self._std).permute(0, 3, 1, 2).contiguous()

    def generate(
        self, prompt: Sequence[int], tiles: list[Pixels], tokens: int, cache: str | None = None
    ) -> list[list[int]]:
        """Returns exactly `tokens` tokens for each tile, as one batch. On a GPU, a static cache compiles."""
        input_ids = torch.tensor([prompt] * len(tiles), device=self._device)
        with torch.inference_mode():
            output = self.model.generate(
                input_ids=input_ids,
                attention_mask=torch.ones_like(input_ids),
                pixel_values=self.planes(tiles).to(self._dtype)[:, None],
                do_sample=False,
                cache_implementation=cache,
                min_new_tokens=tokens,
                max_new_tokens=tokens,
            )
        answers: list[list[int]] = output[:, len(prompt) :].tolist()
        return answers
