"""What to load, and what was loaded. Free of torch."""

import re
from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DTYPES = ("auto", "float32", "bfloat16", "float16")


class LoadError(Exception):
    """The model or the device cannot be had. The message names the cause."""


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    model: str = DEFAULT_MODEL
    device: str = "auto"
    dtype: str = "auto"
    exact: bool = False
    pipeline: bool = True
    random_weights: bool = False
    target_ms: float = 33.0
    kv_tokens: int | None = None  # positions in the KV pool; by default chosen for the device

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")
        if not self.target_ms > 0:
            raise ValueError(f"target_ms must be above 0, not {self.target_ms}")
        if self.kv_tokens is not None and self.kv_tokens < 1:
            raise ValueError(f"kv_tokens must be at least 1, not {self.kv_tokens}")


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    model: str
    device: str
    dtype: str
    kernels: str
    shortcuts: tuple[str, ...]  # those in use that can change an answer
    pipeline: bool
    random_weights: bool
    tile: int  # the side of the square picture that the model sees, in pixels
    exact_resize_edge: int | None  # when exact: the longest edge of the model's own first resize


@dataclass(frozen=True)
class Progress:
    stage: str  # "downloading" or "loading"
    done_bytes: int = 0
    total_bytes: int = 0
