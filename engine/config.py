"""Configs, which say what to load, and infos, which say what was loaded. This module imports no torch."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from engine.request import Branch, Locate
from engine.vision.tiling import NoTiling, Tiling

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DEFAULT_DETECTOR = "google/owlvit-base-patch32"
DEFAULT_SEARCH_MODEL = "google/siglip2-base-patch16-224"
MOONDREAM = "vikhyatk/moondream2"
DTYPES = ("auto", "float32", "bfloat16", "float16")


class LoadError(Exception):
    """The model or the device cannot be had. The message names the cause."""


class ModelConfig(Protocol):
    """What to load. `runner` is a key of `RUNNERS` in `engine/runners/registry.py`."""

    runner: ClassVar[str]

    @property
    def model(self) -> str: ...


class ModelInfo(ABC):
    """What a loaded model is, and what it can do. A service needs no more than this to use it."""

    runner: str  # what runs it: a key of `RUNNERS`
    model: str
    device: str
    dtype: str
    random_weights: bool
    tiling: Tiling  # how a frame is cut for it
    locates: bool  # it gives boxes and points
    counts_work: bool = False  # its results say how many patches and tokens they cost
    has_features: bool = False  # it honours `Branch.features`
    reads_only_english: bool = False  # as far as is known
    context: int = 0  # the most tokens in a prompt and its answer together, if that is known
    kv_tokens: int = 0  # positions in its KV pool, if it has one
    fallbacks: tuple[str, ...] = ()  # a sentence for each faster way that failed here, with the cause
    outage: str | None = None  # why the server that runs it does not answer at present

    @abstractmethod
    def check_pictures(self, count: int) -> None:
        """Raises ValueError unless a request may have this many pictures."""

    @abstractmethod
    def check_branch(self, branch: Branch) -> None:
        """Raises ValueError unless the model can answer this branch."""


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """What an `Engine` loads, and how it runs."""

    runner: ClassVar[str] = "engine"
    model: str = DEFAULT_MODEL
    device: str = "auto"
    dtype: str = "auto"
    exact: bool = False
    pipeline: bool = True
    random_weights: bool = False
    target_ms: float = 33.0
    kv_tokens: int | None = None  # positions in the KV pool; by default chosen for the device
    tiles: bool = False  # the model's own tiling, for fine detail
    draft: bool = True  # verify a branch's draft
    reused_tiles: int | None = None  # tiles whose patches are kept; by default as suits the model and device
    eager: bool = False  # torch's own operators, with no compiled kernels and no graphs
    memory_share: float = 1.0  # of a GPU's memory, weights included, where several models run on it

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|(cuda|xpu)(:\d+)?", self.device):
            raise ValueError(
                f"device must be auto, cpu, cuda or cuda:N, mps, xpu or xpu:N, not {self.device!r}"
            )
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}")
        if not self.target_ms > 0:
            raise ValueError(f"target_ms must be above 0, not {self.target_ms}")
        if self.kv_tokens is not None and self.kv_tokens < 1:
            raise ValueError(f"kv_tokens must be at least 1, not {self.kv_tokens}")
        if self.reused_tiles is not None and self.reused_tiles < 0:
            raise ValueError(f"reused_tiles must be 0 or more, not {self.reused_tiles}")
        if not 0 < self.memory_share <= 1:
            raise ValueError(f"memory_share must be above 0 and at most 1, not {self.memory_share}")


@dataclass(frozen=True, kw_only=True)
class EngineInfo(ModelInfo):
    """What an `Engine` has loaded."""

    runner = "engine"
    counts_work = True
    has_features = True

    model: str
    device: str
    dtype: str
    kernels: str
    shortcuts: tuple[str, ...]  # those in use that can change an answer
    pipeline: bool
    random_weights: bool
    tile: int  # the side of the square tile that the model sees, or of one as large, in pixels
    tiles: bool = False
    tiling: Tiling
    context: int = 0
    kv_tokens: int = 0
    draft: bool = False
    locates: bool = False
    one_picture: bool = False  # a request may have only one
    reads_only_english: bool = False
    graphs: bool = False  # steps are replayed as graphs
    fallbacks: tuple[str, ...] = ()

    def check_pictures(self, count: int) -> None:
        if self.one_picture and count > 1:
            raise ValueError(f"{self.model} takes one picture, not {count}; {DEFAULT_MODEL} takes several")

    def check_branch(self, branch: Branch) -> None:
        if isinstance(branch.constraint, Locate) and not self.locates:
            raise ValueError(
                f"{self.model} gives no boxes or points; Qwen3-VL, {MOONDREAM} and a Detector do"
            )
        if isinstance(branch.constraint, Locate) and branch.constraint.min_score is not None:
            raise ValueError(f"{self.model} gives no scores, so it takes no min_score")


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """What a `Detector` loads."""

    runner: ClassVar[str] = "detector"
    model: str = DEFAULT_DETECTOR
    device: str = "auto"
    dtype: str = "auto"
    random_weights: bool = False
    exact: bool = False  # no shortcuts: nothing is rounded or reused, and `min_share` drops no boxes
    reused_tiles: int | None = None  # streams' pictures whose patches are kept

    def __post_init__(self) -> None:
        EngineConfig(device=self.device, dtype=self.dtype, reused_tiles=self.reused_tiles)  # checks them


@dataclass(frozen=True, kw_only=True)
class DetectorInfo(ModelInfo):
    """What a `Detector` has loaded."""

    runner = "detector"
    locates = True

    model: str
    device: str
    dtype: str
    random_weights: bool
    min_score: float  # for a branch that names none
    classes: tuple[str, ...] | None  # None if it takes any name
    tiling: Tiling = field(default_factory=NoTiling)
    shortcuts: tuple[str, ...] = ()  # those in use that can change an answer
    counts_work: bool = False
    fallbacks: tuple[str, ...] = ()

    def check_pictures(self, count: int) -> None:
        if count != 1:
            raise ValueError(f"a detector takes one picture, not {count}")

    def check_branch(self, branch: Branch) -> None:
        if not isinstance(branch.constraint, Locate):
            raise ValueError(f"a detector gives only boxes and points; {DEFAULT_MODEL} answers questions")
        if self.classes is not None and object_name(branch.prompt) not in self.classes:
            raise ValueError(
                f"{self.model} does not know {branch.prompt[:80]!r}; {DEFAULT_DETECTOR} takes any name, "
                f"and this one takes: {', '.join(self.classes)[:1500]}"
            )


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """What the search model's runner loads."""

    runner: ClassVar[str] = "search"
    model: str = DEFAULT_SEARCH_MODEL
    device: str = "auto"
    dtype: str = "auto"
    exact: bool = False  # nothing is rounded to 8 bits


@dataclass(frozen=True, kw_only=True)
class SearchInfo(ModelInfo):
    """What the search model's runner has loaded. It embeds a request's picture, or else its prompts."""

    runner = "search"
    locates = False
    random_weights = False

    model: str
    device: str
    dtype: str
    tiling: Tiling
    fingerprint: str  # of its weights. Embeddings can be compared only if theirs are the same
    scale: float  # a picture matches a text with the probability sigmoid(scale * their dot product + bias)
    bias: float
    fallbacks: tuple[str, ...] = ()

    def check_pictures(self, count: int) -> None:
        if count > 1:
            raise ValueError(f"the search model takes one picture, not {count}")

    def check_branch(self, branch: Branch) -> None:
        if branch.constraint:
            raise ValueError(f"the search model gives only embeddings; {DEFAULT_MODEL} answers questions")


def object_name(typed: str) -> str:
    """Returns a typed name as a detector knows it: "A  Stop_Sign" is "stop sign"."""
    name = re.sub(r"^(an?|the) ", "", " ".join(typed.lower().replace("_", " ").split()))
    return "person" if name in ("people", "persons") else name


@dataclass(frozen=True)
class Progress:
    """How far a model's loading has come."""

    stage: str  # "downloading" or "loading"
    done_bytes: int = 0
    total_bytes: int = 0
