"""`vlmstream find`: the spans of recordings that match a text, best first."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.table import Column, Table

from engine.process.parent import EngineProcess
from stream_service.app.backend import Health
from stream_service.cli.hosting import follow_loading, until_signal
from stream_service.cli.outcome import Exit, inform
from stream_service.cli.scanning import ScanProgress, check_report, printable
from stream_service.errors import InputError
from stream_service.recordings.files import files_in, path_of
from stream_service.recordings.finder import Finder
from stream_service.recordings.index import Index
from stream_service.recordings.moments import images_at
from stream_service.recordings.reading import read_ahead
from stream_service.recordings.report import PICTURE, Entry, clock, write_report
from stream_service.recordings.spans import Span
from stream_service.search.embedder import Embedder, search_text
from stream_service.settings.model import Settings
from stream_service.tasks import first_to_end

_MOST_PICTURES = 500  # in a report


def find(
    settings: Settings, typed: str, sources: Sequence[str], limit: int | None, report: Path | None
) -> int:
    text, faults = search_text(typed), []
    check_report(report)

    def refuse(fault: str) -> None:
        faults.append(printable(fault))
        inform(f"error: {faults[-1]}")

    if not (files := files_in([path_of(source) for source in sources], refuse)):
        return Exit.BAD_INPUT

    async def work(embedder: Embedder) -> int:
        await _load(embedder, settings)
        spans: list[Span] = []
        with closing(Index()) as index, ScanProgress(files) as progress:
            finder = Finder(
                embedder, await embedder.loaded(), await embedder.embed_text(text), index, settings
            )
            for file in files:
                found, fault = await finder.search(file, partial(progress.reach, file))
                spans += found
                if fault:
                    refuse(fault)
                progress.finish(file)
                await asyncio.sleep(0)  # so that Ctrl-C is heard among indexed files too
        best = sorted(spans, key=lambda span: -span.score)[:limit]
        _print(best)
        shown = f", of which {len(best):,} are shown" * (len(best) < len(spans))
        inform(counts := f"Files: {len(files):,}. Matches: {len(spans):,}{shown}")
        if report:
            write_report(report, f"Search for: {text}", [counts, *faults], await _entries(best, settings))
        return Exit.BAD_INPUT if faults else Exit.DONE

    async def main() -> int:
        embedder = Embedder(settings)
        return await first_to_end(until_signal(), embedder.run(), work(embedder))

    return asyncio.run(main())


async def _load(embedder: Embedder, settings: Settings) -> None:
    """Waits for the model, and shows its download. Raises InputError if it cannot be loaded."""
    health = partial(Health.of, cast(EngineProcess, embedder.process))
    following = asyncio.create_task(follow_loading(settings.search_model, health))
    try:
        await embedder.loaded()
        await following
    finally:
        following.cancel()


def _print(spans: Sequence[Span]) -> None:
    if not sys.stdout.isatty():
        for span in spans:
            print(json.dumps(span._asdict() | {"file": str(span.file), "score": float(f"{span.score:.4g}")}))
    elif spans:
        heads = [Column(head, justify="right", no_wrap=True) for head in ("Start", "End", "Best", "Score")]
        table = Table(*heads, Column("File", overflow="fold"), box=None, pad_edge=False)
        for span in spans:
            times = (clock(time) * bool(span.end) for time in (span.start, span.end, span.best))
            table.add_row(*times, f"{span.score:.3f}", printable(span.file))
        Console(markup=False, highlight=False, emoji=False).print(table)
    sys.stdout.flush()


async def _entries(spans: Sequence[Span], settings: Settings) -> list[Entry]:
    times: dict[Path, list[float]] = {}
    for span in spans[:_MOST_PICTURES]:
        times.setdefault(span.file, []).append(span.best)
    jpegs = {}
    for file, wanted in times.items():
        with suppress(InputError):  # it has gone since, and its spans are listed without pictures
            async with read_ahead(partial(images_at, file, wanted, settings)) as images:
                async for time, image in images:
                    jpegs[file, time] = await image.jpeg(PICTURE)
    return [
        Entry(file, start, end, f"Score {score:.3f} in {printable(file)}", jpegs.get((file, best)))
        for file, start, end, best, score in spans
    ]
