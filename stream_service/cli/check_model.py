"""`vlmstream check-model` and `check-moondream`, which compare the engine with a model's reference code."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from engine.bench import published, reference
from engine.config import MOONDREAM
from engine.request import Pixels
from stream_service.cli.outcome import Exit, inform
from stream_service.settings.model import Settings
from stream_service.sources.images import read_image
from stream_service.validation import naming


def check_model(settings: Settings, photos: list[Path], name: str) -> int:
    images = _read_photos(photos, settings)
    inform(f"Loading {settings.model}")
    return _report(reference.compare(settings.engine, images, name))


def check_moondream(settings: Settings, photos: list[Path], name: str) -> int:
    images = _read_photos(photos, settings)
    model = settings.model if "model" in settings.model_fields_set else MOONDREAM
    inform(f"Loading {model}")
    # The published code always tiles, and has bfloat16 built in.
    dtype = "bfloat16" if settings.dtype == "auto" else settings.dtype
    config = replace(settings.engine, model=model, exact=True, tiles=True, dtype=dtype)
    return _report(
        (each.picture, each.task, repr(each.ours), None if each.agrees else f"published: {each.published!r}")
        for each in published.compare(config, images, name)
    )


def _read_photos(photos: list[Path], settings: Settings) -> dict[str, Pixels]:
    images = {}
    for photo in photos:
        with naming(photo):
            images[str(photo)] = read_image(photo, settings).pixels()
    return images


def _report(comparisons: Iterable[tuple[str, str, str, str | None]]) -> int:
    """Prints each photo's task, the engine's answer and any difference. Returns the exit code."""
    agreeing = total = 0
    for photo, task, answer, difference in comparisons:
        agreeing, total = agreeing + (not difference), total + 1
        theirs = f", but {difference}" if difference else ""
        print(f"{'differs' if difference else 'same'}: {photo}: {task}: {answer}{theirs}", flush=True)
    print(f"{agreeing} of {total} agree")
    return Exit.DONE if agreeing == total else Exit.TARGET_MISSED
