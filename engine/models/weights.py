"""Where a model's tensors come from: a checkpoint, strictly by name and shape, or a random generator."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from safetensors import safe_open
from torch import Tensor

from engine.config import LoadError


class Weights(Protocol):
    """A source of a model's tensors."""

    device: torch.device
    dtype: torch.dtype
    sizes: dict[str, int]  # of those taken

    def take(self, name: str, *shape: int) -> Tensor: ...

    def check_all_taken(self) -> None: ...


class CheckpointWeights:
    """Reads tensors from safetensors files. A missing or misshapen one raises LoadError."""

    def __init__(self, files: list[Path], device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self._files: dict[str, Path] = {}
        for file in files:
            with safe_open(file, "pt") as tensors:
                self._files.update(dict.fromkeys(tensors.keys(), file))
        self.sizes: dict[str, int] = {}

    def check_all_taken(self) -> None:
        if untaken := self._files.keys() - self.sizes.keys():
            raise LoadError(f"its weights hold the unknown tensor {min(untaken)}")

    def take(self, name: str, *shape: int) -> Tensor:
        # Opened anew and copied, so that the file's pages do not stay mapped beside the converted weights.
        with safe_open(self._file_of(name), "pt") as tensors:
            tensor: Tensor = tensors.get_tensor(name).to(self.device, self.dtype, copy=True)
        if tensor.shape != shape:
            raise LoadError(f"{name} has shape {list(tensor.shape)}, but its config means {list(shape)}")
        self.sizes[name] = tensor.numel()
        return tensor

    def take_rows(self, name: str, rows: Sequence[int]) -> Tensor:
        """Reads only some rows of a matrix, so that a large table need not be held in memory."""
        with safe_open(self._file_of(name), "pt") as tensors:
            table = tensors.get_slice(name)
            return torch.stack([table[row] for row in rows]).to(self.device, self.dtype)

    def _file_of(self, name: str) -> Path:
        if name not in self._files:
            raise LoadError(f"its weights lack the tensor {name}")
        return self._files[name]


class RandomWeights:
    """Makes random tensors of the true shapes, for timing. A fixed seed lets runs be compared."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self._generator = torch.Generator(device).manual_seed(0)
        self.sizes: dict[str, int] = {}

    def check_all_taken(self) -> None:
        """Does nothing, since tensors are made only when they are asked for."""

    def take(self, name: str, *shape: int) -> Tensor:
        self.sizes[name] = math.prod(shape)
        is_norm_scale = len(shape) == 1 and name.endswith("weight")
        tensor = torch.empty(shape, device=self.device, dtype=torch.bfloat16)  # as a checkpoint has them
        return tensor.normal_(1.0 if is_norm_scale else 0.0, 0.02, generator=self._generator).to(self.dtype)
