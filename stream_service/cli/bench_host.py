"""`vlmstream bench --host`, which runs a service in this process."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path

from stream_service.bench.run import LEAST_ANSWERED, run_host_bench
from stream_service.cli.hosting import until_signal
from stream_service.cli.outcome import Exit, inform
from stream_service.settings.model import Settings
from stream_service.system import run_service
from stream_service.tasks import first_to_end


def bench_host(settings: Settings, video: Path | None, json_file: Path | None) -> int:
    return run_service(first_to_end(until_signal(), _bench(settings, video, json_file)))


async def _bench(settings: Settings, video: Path | None, json_file: Path | None) -> int:
    report = await run_host_bench(settings, video, inform)
    print(report.to_text())
    if json_file:
        await asyncio.to_thread(json_file.write_text, json.dumps(asdict(report), indent=2) + "\n")
    if min(report.paced.answered, report.bursts.answered) < LEAST_ANSWERED:
        inform("warning: the machine was too busy to answer every frame, so these times are not reliable")
    return Exit.DONE
