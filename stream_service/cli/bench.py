"""`vlmstream bench`. The engine runs in this process, beside transformers."""

from pathlib import Path

from engine.bench.run import run_bench
from stream_service.cli.outcome import Exit, say
from stream_service.errors import InputError
from stream_service.settings.model import Settings


def bench(
    settings: Settings,
    repeats: int,
    video: Path | None,
    frames: int,
    json_file: Path | None,
    timeline: Path | None,
) -> int:
    for file in (json_file, timeline):
        if file and not file.parent.is_dir():
            raise InputError("bad_settings", f"cannot write {file}: there is no folder {file.parent}")
    report = run_bench(settings.engine, repeats, say, video, frames)
    print(report.to_table())
    report.write(json_file, timeline)
    return Exit.DONE
