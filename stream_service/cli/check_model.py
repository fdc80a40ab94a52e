"""`vlmstream check-model`. The engine runs in this process, and then transformers does."""

from pathlib import Path

from engine.bench.reference import compare
from engine.request import Pixels
from stream_service.cli.outcome import Exit, inform
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.sources.images import encoded_image


def check_model(settings: Settings, photos: list[Path], name: str) -> int:
    pictures = read_photos(photos, settings)
    inform(f"Loading {settings.model}")
    agreeing = total = 0
    for picture, task, answer, difference in compare(settings.engine, pictures, name):
        agreeing, total = agreeing + (not difference), total + 1
        theirs = f", but {difference}" if difference else ""
        print(f"{'differs' if difference else 'same'}: {picture}: {task}: {answer}{theirs}", flush=True)
    print(f"{agreeing} of {total} agree")
    return Exit.DONE if agreeing == total else Exit.TARGET_MISSED


def read_photos(photos: list[Path], settings: Settings) -> dict[str, Pixels]:
    """Returns each photo's pixels by its path. An error names the photo."""
    pictures = {}
    for photo in photos:
        try:
            pictures[str(photo)] = encoded_image(photo.read_bytes(), settings).pixels()
        except InputError as error:
            raise InputError(error.code, f"{photo}: {error}") from None
    return pictures
