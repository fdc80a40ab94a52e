"""`vlmstream check-moondream`. The engine runs in this process, beside the published code."""

from dataclasses import replace
from pathlib import Path

from engine.bench.published import compare
from engine.config import MOONDREAM
from stream_service.cli.check_model import read_photos
from stream_service.cli.outcome import Exit, inform
from stream_service.settings.model import Settings


def check_moondream(settings: Settings, photos: list[Path], name: str) -> int:
    pictures = read_photos(photos, settings)
    model = settings.model if "model" in settings.model_fields_set else MOONDREAM
    inform(f"Loading {model}")
    # The published code always tiles, and has bfloat16 built in.
    dtype = "bfloat16" if settings.dtype == "auto" else settings.dtype
    config = replace(settings.engine, model=model, exact=True, tiles=True, dtype=dtype)
    agreeing = total = 0
    for comparison in compare(config, pictures, name):
        agreeing, total = agreeing + comparison.agrees, total + 1
        picture, task, ours, published = comparison
        theirs = "" if comparison.agrees else f", but published: {published!r}"
        print(
            f"{'same' if comparison.agrees else 'differs'}: {picture}: {task}: {ours!r}{theirs}", flush=True
        )
    print(f"{agreeing} of {total} agree")
    return Exit.DONE if agreeing == total else Exit.TARGET_MISSED
