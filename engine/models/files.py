"""Finds a model's files: in a folder, in the local cache, or on the hub."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from tqdm import tqdm

from engine.config import MOONDREAM, LoadError, Progress

OnProgress = Callable[[Progress], None]

# Moondream's main branch changes its layout between releases. This is the release of 2025-06-21.
PINNED = {MOONDREAM: "9a7d4024050840e001defacec2b00727e89149e6"}
_SMALL_FILES = ["*.json", "*.jinja"]


def find_model(name: str, *, with_weights: bool, check: Callable[[Path], object], report: OnProgress) -> Path:
    """Returns the model's folder. `check` may refuse it by its small files, before weights are fetched."""
    folder = Path(name).expanduser()
    if not name or not folder.is_dir():
        try:
            folder = _from_hub(name, with_weights, check, report)
        except (HFValidationError, OSError) as error:
            if advice := gated_advice(name, error):
                raise LoadError(advice) from error
            if isinstance(error, HFValidationError | RepositoryNotFoundError):
                raise LoadError("it is neither a folder nor a model on the Hugging Face hub") from error
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise LoadError(f"it is not a folder, and its download failed: {cause}") from error
    if missing := _missing_files(folder, with_weights):
        raise LoadError(f"it lacks {', '.join(missing)}")
    return folder


def gated_advice(name: str, error: BaseException | None) -> str | None:
    """Returns what to do if the error, or one that caused it, is the hub's refusal of a gated model."""
    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if error is None:
        return None
    return (
        f"it is gated: accept its licence at https://huggingface.co/{name}, "
        "and set HF_TOKEN to an access token of that account"
    )


def pinned_file(name: str, revision: str, file: str) -> Path:
    """Returns one file of a commit on the hub. A cached one needs no network."""
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except OSError as error:
        raise LoadError(f"it needs the {file} of {name}, whose download failed") from error


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return [folder / "model.safetensors"]
    return sorted({folder / file for file in json.loads(index.read_bytes())["weight_map"].values()})


def _missing_files(folder: Path, with_weights: bool) -> list[str]:
    needed = [folder / "config.json"] + (weight_files(folder) if with_weights else [])
    return [file.name for file in needed if not file.exists()]


def needs_download(name: str) -> bool:
    """Returns whether loading a model would fetch files. It uses no network."""
    with suppress(HFValidationError):
        return not (Path(name).expanduser().is_dir() or _cached(name, with_weights=True))
    return False


def _small_files(name: str, **options: Any) -> str:
    return str(snapshot_download(name, revision=PINNED.get(name), allow_patterns=_SMALL_FILES, **options))


def _cached(name: str, with_weights: bool) -> Path | None:
    with suppress(OSError):
        folder = Path(_small_files(name, local_files_only=True))
        if not _missing_files(folder, with_weights) and (folder / "tokenizer.json").exists():
            return folder
    return None


def _from_hub(name: str, with_weights: bool, check: Callable[[Path], object], report: OnProgress) -> Path:
    if folder := _cached(name, with_weights):  # it starts without the network
        return folder
    report(Progress("downloading"))
    folder = Path(_small_files(name, tqdm_class=_bar(lambda _: None)))
    check(folder)
    if with_weights:
        names = [file.name for file in weight_files(folder)]
        snapshot_download(name, revision=folder.name, allow_patterns=names, tqdm_class=_bar(report))
    return folder


def _bar(report: OnProgress) -> Any:
    """Returns a tqdm class that reports bytes instead of drawing them."""
    furthest = 0

    class Bar(tqdm):  # type: ignore[misc]
        def display(self, *_: object, **__: object) -> None:
            nonlocal furthest
            # The hub counts bytes received and bytes written in separate bars.
            if self.unit == "B" and self.total and self.n > furthest:
                furthest = int(self.n)
                report(Progress("downloading", furthest, int(self.total)))

        def close(self) -> None:
            self.disable = True

    return Bar
