"""Times the history's routes with a million stored changes: `python -m benchmarks.history_load`.

It fills a data folder for each case, serves that with the fake models, and asks over HTTP.
"""

import json
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from stream_service.storage.database import Database
from stream_service.storage.results.file import ResultFile
from stream_service.storage.results.rows import SECOND_US, ChangeRow, Series, microseconds_as_text
from stream_service.storage.results.schema import FILE
from tests.support.service import serving

CHANGES, BATCH, REPEATS, DAY_US = 1_000_000, 10_000, 9, 86400 * SECOND_US
BOX = {"label": "car", "x_min": 0.12345, "y_min": 0.12345, "x_max": 0.54321, "y_max": 0.54321, "score": 0.9}
VALUES = {
    "yes/no": lambda number: (number % 2 == 0, None),
    "boxes": lambda number: ([BOX] * (number % 3), number % 3),
    "free text": lambda number: (f"A person walks past a door, picture {number}.", None),
}
CASES = [("yes/no", 1), ("yes/no", 28), ("boxes", 1), ("free text", 1), ("free text", 7)]


def fill(folder, kind, days, end):
    step = days * DAY_US // CHANGES
    with closing(Database(folder)) as database, closing(ResultFile(folder, database.clock, 1e9)) as file:
        for first in range(0, CHANGES, BATCH):
            rows = []
            for number in range(first, first + BATCH):
                value, count = VALUES[kind](number)
                moment = end - (CHANGES - number) * step
                rows.append(ChangeRow(moment, number / 30, json.dumps(value), random.random(), count))
            file.append({Series("door", "q", kind, "Is it?"): rows}, end)


def timed(server, route, **parameters):
    """The median and the slowest of several requests, the first included, and the service's CPU time."""
    times, process = [], psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    for _ in range(REPEATS):
        began = time.perf_counter()
        server.http.get(f"/v1/streams/door/{route}", params=parameters).raise_for_status()
        times.append(1e3 * (time.perf_counter() - began))
    processor = 1e3 * (sum(process.cpu_times()[:2]) - before) / REPEATS
    return f"{statistics.median(times):.0f} / {max(times):.0f} / {processor:.0f} ms"


def download(server):
    process = psutil.Process(server.process.pid)
    before = most = process.memory_info().rss
    began, lines = sum(process.cpu_times()[:2]), 0
    with server.http.stream("GET", "/v1/streams/door/results?format=csv") as response:
        for chunk in response.iter_bytes():
            lines, most = lines + chunk.count(b"\n"), max(most, process.memory_info().rss)
    assert lines > CHANGES
    return f"{sum(process.cpu_times()[:2]) - began:.0f} s of CPU, +{(most - before) / 1e6:.1f} MB"


def main():
    print("| A million changes of | File | A day's chart | A week's chart | A page | The whole CSV |")
    print("|---|---|---|---|---|---|")
    for kind, days in CASES:
        with tempfile.TemporaryDirectory() as name:
            folder, end = Path(name), time.time_ns() // 1000
            fill(folder, kind, days, end)
            size = (folder / FILE).stat().st_size
            week, middle = (microseconds_as_text(end - back) for back in (7 * DAY_US, days * DAY_US // 2))
            with serving(folder / "log", "--data-dir", folder, fake=True) as server:
                cells = [
                    f"{kind}, in {days} day{'s' * (days > 1)}",
                    f"{size / 1e6:.0f} MB",
                    timed(server, "results/summary", query="q"),
                    timed(server, "results/summary", query="q", since=week),
                    timed(server, "results", until=middle),
                    download(server) if (kind, days) == CASES[0] else "",
                ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
