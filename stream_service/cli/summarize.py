"""`vlmstream summarize`: a recording's episodes, each described by the model from its best frame."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from engine.process.parent import EngineProcess
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, inform
from stream_service.cli.scanning import ScanProgress, check_report, printable
from stream_service.errors import InputError
from stream_service.recordings.episodes import Episode, are_alike, episodes_of
from stream_service.recordings.files import check_file, path_of
from stream_service.recordings.moments import SAME, Moment, images_at, scan
from stream_service.recordings.reading import read_ahead
from stream_service.recordings.report import PICTURE, Entry, clock, write_report
from stream_service.recordings.skimming import Damaged
from stream_service.settings.model import Settings
from stream_service.sources.frame import Frame, LocalImage
from stream_service.streams.manager import StreamManager

# Asked for a caption, the default model says the same of every person, or invents things in a busy scene.
_PROMPT, _TOKENS = "Describe this scene in one short sentence.", 64
_REMEMBERED = 20  # descriptions, for a scene that comes back


def summarize(settings: Settings, source: str, report: Path | None) -> int:
    check_report(report)
    check_file(file := path_of(source))

    async def work(streams: StreamManager, engine: EngineProcess) -> int:
        episodes, faults = await _episodes(file, settings)
        await wait_until_ready(engine)
        entries: list[Entry] = []
        described: list[tuple[Moment, str]] = []
        coming = iter(episodes)
        async with read_ahead(partial(images_at, file, [e.best.best for e in episodes], settings)) as images:
            async for _, image in images:
                start, end, best = next(coming)
                text = next((text for scene, text in described if are_alike(scene, best, SAME)), None)
                if text is None:
                    text = await _describe(streams, image, settings)
                    described = [(best, text), *described[: _REMEMBERED - 1]]
                entries.append(Entry(file, start, end, text, await image.jpeg(PICTURE) if report else None))
                _print(entries[-1])
        if len(entries) < len(episodes):
            faults.append(
                f"{printable(file)} cannot be read again from {clock(episodes[len(entries)].start)} on"
            )
        inform(counts := f"Episodes: {len(entries):,}")
        if report:
            write_report(report, f"Summary of {printable(file.name)}", [counts, *faults], entries)
        for fault in faults:
            inform(f"error: {fault}")
        return Exit.BAD_INPUT if faults else Exit.DONE

    return host(settings, work)


async def _episodes(file: Path, settings: Settings) -> tuple[Sequence[Episode], list[str]]:
    """Returns the episodes in what can be read of a file, and its damage. Raises InputError."""
    moments: dict[float, Moment] = {}  # by their starts
    faults = []
    try:
        with ScanProgress([file]) as progress:
            async with read_ahead(partial(scan, file, settings)) as scanned:
                async for moment, _ in scanned:
                    moments[moment.start] = moment
                    progress.reach(file, moment)
    except Damaged as error:
        faults.append(printable(error))
    if not moments:
        raise InputError("bad_source", faults[0])
    return episodes_of(list(moments.values())), faults


async def _describe(streams: StreamManager, image: LocalImage, settings: Settings) -> str:
    """Returns a caption, from a stream of its own so that no earlier frame sways it. Raises InputError."""
    with streams.connect("summarize") as connection:
        tokens = min(_TOKENS, settings.max_tokens)
        connection.set_queries([{"kind": "ask", "prompt": _PROMPT, "max_tokens": tokens}])
        connection.push(Frame(index=0, image=image, can_wait=True))
        await connection.settled()
        event = next(e for e in connection.events.take_all() if e["type"] == "result" or e["type"] == "error")
    if event["type"] == "error":
        raise InputError("model_failed", event["message"])
    return " ".join(str(event["value"]).split())


def _print(entry: Entry) -> None:
    if sys.stdout.isatty():
        print(f"{clock(entry.start)} to {clock(entry.end)}  {printable(entry.text)}", flush=True)
    else:
        print(json.dumps({"start": entry.start, "end": entry.end, "text": entry.text}), flush=True)
