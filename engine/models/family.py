"""What a model family provides, and the loaded model that it builds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.config import EngineConfig, LoadError
from engine.kernels.fused import Ops
from engine.models.base import Model
from engine.models.products import Products
from engine.models.prompts import Prompts, RegionFormat
from engine.models.vocabulary import Vocabulary
from engine.models.weights import Weights
from engine.vision.tiling import Tiling


class UnknownFamily(LoadError):
    """The engine has no forward pass for the model, though another runner may."""


@dataclass(frozen=True)
class LoadedModel:
    """A model's forward pass, with all that turns a request into its input."""

    folder: Path
    model: Model
    vocabulary: Vocabulary
    prompts: Prompts
    end_tokens: frozenset[int]
    tiling: Tiling
    sizes: dict[str, int]  # the number of values in each of its tensors, by name
    products: Products
    region_format: RegionFormat | None = None
    is_measured: bool = False  # as its family has it
    reads_only_english: bool = False  # likewise
    # What makes transformers' image processor cut a picture as `tiling` does; None if it lacks the family.
    processor_options: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Family:
    """Models that share a forward pass. `FAMILIES` in `loading.py` lists them."""

    model_types: tuple[str, ...]  # the values of `model_type` in config.json that it takes
    example: str  # how an error message recommends it
    is_measured: bool  # its answers are known to survive 8 bits and reuse, so both are on by default
    reads_only_english: bool = False
    # Takes the model's folder and its parsed config.json, and returns the settings that `build` takes.
    read_settings: Callable[[Path, dict[str, Any]], Any]
    build: Callable[[Path, Any, Weights, Ops, Products, EngineConfig], LoadedModel]
    # By hub name: writes small files of the true shapes to a folder, for random weights without the hub.
    stand_ins: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns any failure to read a model's file into a LoadError that names `what`."""
    try:
        yield
    except UnknownFamily:
        raise
    except Exception as error:  # transformers fails on a malformed file in whatever way it happens to
        raise LoadError(f"its {what} cannot be used: {type(error).__name__}: {error}") from error


def require_settings(*settings: tuple[str, object, object]) -> None:
    """Refuses a setting that a forward pass would ignore. Each is (name, value, supported value)."""
    for name, value, supported in settings:
        if value != supported:
            raise UnknownFamily(f"its {name} is {value!r}; only {supported!r} is supported")
