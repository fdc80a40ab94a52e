"""The Prometheus metrics that are read from streams and processes when `/metrics` is asked for."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import get_args

import psutil
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_service.events import State
from stream_service.scheduling.lane import ModelLink
from stream_service.streams.stream import Counters, Stream


class StreamMetrics(Collector):
    """Metrics of streams. Only a stream that `PUT` or the settings made is ever a label's value."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self._streams = streams
        self._removed = Counter(asdict(Counters()))

    def retire(self, stream: Stream) -> None:
        """Keeps a removed stream's counts, so that no total ever falls."""
        self._removed.update(vars(stream.counters))

    def collect(self) -> Iterator[Metric]:
        for name, removed in self._removed.items():
            total = removed + sum(getattr(stream.counters, name) for stream in self._streams)
            yield CounterMetricFamily(f"vlmstream_{name}", f"The sum of all streams' {name}.", total)
        states = Counter(stream.state for stream in self._streams)
        yield _gauges("vlmstream_streams", "Streams.", "state", {s: states[s] for s in get_args(State)})
        worst = max((stream.lag_ms for stream in self._streams), default=0) / 1e3
        yield GaugeMetricFamily(
            "vlmstream_lag_seconds", "The most that a reader is behind its source.", worst
        )
        kept = [stream for stream in self._streams if stream.config.origin != "socket"]
        yield _gauges(
            "vlmstream_stream_live", "1 if live.", "stream", {s.id: s.state == "live" for s in kept}
        )
        yield _gauges(
            "vlmstream_stream_lag_seconds",
            "How far its reader is behind its source.",
            "stream",
            {s.id: s.lag_ms / 1e3 for s in kept},
        )
        results = {stream.id: float(stream.counters.results) for stream in kept}
        yield counters("vlmstream_stream_results", "Results of one stream.", "stream", results)


class ProcessMetrics(Collector):
    """Metrics of the service's processes. `models` is by label, and `workers` gives process ids."""

    def __init__(self, models: dict[str, ModelLink], workers: Callable[[], list[int | None]]) -> None:
        self._models, self._workers = models, workers
        self._cpu = dict.fromkeys(["service", *models, "ingest"], 0.0)
        self._counted: dict[int, float] = {}  # by process: its seconds that are in `_cpu`

    def collect(self) -> Iterator[Metric]:
        models = self._models.items()
        pids = [("service", os.getpid()), *((name, link.pid) for name, link in models)]
        resident, counted, self._counted = dict.fromkeys(self._cpu, 0.0), self._counted, {}
        for name, pid in [*pids, *(("ingest", pid) for pid in self._workers())]:
            with suppress(psutil.NoSuchProcess):
                if pid:
                    process = psutil.Process(pid)
                    resident[name] += process.memory_info().rss
                    self._counted[pid] = sum(process.cpu_times()[:2])
                    self._cpu[name] += self._counted[pid] - counted.get(pid, 0)
        yield _gauges("process_resident_memory_bytes", "Resident memory.", "process", resident)
        yield counters("process_cpu_seconds", "User and system time.", "process", self._cpu)
        yield GaugeMetricFamily("vlmstream_cores", "The machine's cores.", os.cpu_count() or 1)
        yield _gauges("vlmstream_ready", "1 if loaded.", "model", {n: bool(m.info) for n, m in models})
        yield counters("vlmstream_restarts", "Replacements.", "model", {n: m.restarts for n, m in models})
        held = {name: float(link.pictures_held) for name, link in models}
        yield _gauges("vlmstream_pictures_held", "Shared-memory buffers in use.", "model", held)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=[label]), values)


def counters(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
