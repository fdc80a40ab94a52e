"""`vlmstream bench`. The engine runs in this process, beside transformers."""

from pathlib import Path

from engine.bench.run import run_bench
from stream_service.cli.outcome import Exit, check_writable, inform
from stream_service.settings.model import Settings


def bench(
    settings: Settings,
    repeats: int,
    video: Path | None,
    frames: int,
    json_file: Path | None,
    timeline: Path | None,
) -> int:
    check_writable(json_file, timeline)
    report = run_bench(settings.engine, repeats, inform, video, frames)
    print(report.to_table())
    report.write(json_file, timeline)
    return Exit.DONE
