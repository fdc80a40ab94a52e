"""`vlmstream bench`. The engine runs in this process, beside transformers."""

from pathlib import Path

from engine.bench.run import run_bench
from stream_service.cli.outcome import Exit, say
from stream_service.errors import InputError
from stream_service.settings.model import Settings


def bench(settings: Settings, repeats: int, json_file: Path | None) -> int:
    if json_file and not json_file.parent.is_dir():
        raise InputError("bad_settings", f"cannot write {json_file}: there is no folder {json_file.parent}")
    report = run_bench(settings.engine, repeats, say)
    print(report.to_table())
    if json_file:
        json_file.write_text(report.to_json(), encoding="utf-8")
    return Exit.DONE
