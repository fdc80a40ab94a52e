"""`vlmstream soak`: runs a soak with a progress bar, and writes its report."""

import asyncio
import json
import re
from dataclasses import asdict
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn
from rich.table import Column, Table

from stream_service.cli.hosting import until_signal
from stream_service.cli.outcome import Exit, check_writable
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.soak import summary
from stream_service.soak.footage import Size, prepare
from stream_service.soak.page import to_html
from stream_service.soak.plan import Plan
from stream_service.soak.planting import Planter
from stream_service.soak.report import SoakReport
from stream_service.soak.run import run_soak
from stream_service.sources.images import check_size
from stream_service.tasks import first_to_end

_WORST_STREAMS = 5


def soak(
    settings: Settings,
    plan: Plan,
    *,
    url: str | None,
    video: Path | None,
    visitor: Path | None,
    size: str | None,
    find_max: bool,
    json_file: Path | None,
    html_file: Path | None,
) -> int:
    check_writable(json_file, html_file)
    settings.enforce("max_streams", plan.streams, "streams")
    url = url and _address(url)
    sides = _size(size, settings) if size else None
    footage = (
        Planter(video, visitor, sides, plan, settings)
        if plan.events
        else prepare(video, sides, plan, settings)
    )
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    # Drawn from the event loop: a thread of its own would make frames late.
    bar = Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
    )
    task = bar.add_task("")

    def show(stage: str, done: float) -> None:
        if not console.is_terminal and stage != bar.tasks[0].description:
            console.print(stage)
        bar.update(task, description=stage, completed=100 * done, refresh=console.is_terminal)

    async def work() -> int:
        with bar:
            report = await run_soak(
                settings,
                plan,
                footage,
                url=url,
                video=video,
                visitor=visitor,
                find_max=find_max,
                inform=console.print,
                show=show,
            )
        _write_report(report, json_file, html_file)
        return Exit.DONE if report.passed else Exit.TARGET_MISSED

    return asyncio.run(first_to_end(until_signal(), work()))


def _address(typed: str) -> str:
    try:
        url = httpx.URL(re.sub("^ws(?=s?://)", "http", typed if "://" in typed else f"http://{typed}"))
    except httpx.InvalidURL:
        url = httpx.URL()
    if not (url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16):
        raise InputError("bad_settings", "--url is the service's address, such as http://127.0.0.1:8000")
    return str(url.copy_with(query=None, fragment=None))


def _size(typed: str, settings: Settings) -> Size:
    if not (sides := re.fullmatch(r"([1-9]\d{1,3})[xX*]([1-9]\d{1,3})", typed)):
        raise InputError("bad_settings", "--size is a width and a height from 10 to 9999, such as 1280x720")
    check_size(int(sides[1]), int(sides[2]), settings)
    return int(sides[1]), int(sides[2])


def _write_report(report: SoakReport, json_file: Path | None, html_file: Path | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(*summary.setting(report), sep="\n", soft_wrap=True)
    streams = summary.streams(report)
    worst = streams._replace(rows=streams.rows[:_WORST_STREAMS])
    for heads, rows in (summary.search(report), summary.latencies(report), worst, summary.events(report)):
        columns = [Column(head, justify="right" if index else "left") for index, head in enumerate(heads)]
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        if rows:
            console.print("", table)
    console.print("", *summary.findings(report), *summary.outcome(report), sep="\n", soft_wrap=True)
    if json_file:
        json_file.write_text(json.dumps(asdict(report), indent=1) + "\n", encoding="utf-8")
    if html_file:
        html_file.write_text(to_html(report), encoding="utf-8", errors="replace")
