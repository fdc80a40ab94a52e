"""Prometheus metrics. Only a stream that was made by `PUT` or the settings is ever a label's value."""

import os
import time
from collections import Counter as Tally
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import get_args

import psutil
from prometheus_client import CollectorRegistry, Counter, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from engine import Result
from engine.events import Usage
from stream_service.app.histogram import Histogram
from stream_service.scheduling.lane import ModelLink
from stream_service.sources.frame import State
from stream_service.streams.events import NO_WORK, Event
from stream_service.streams.stream import Counters, Stream

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_SIZES = (0, *(2**power for power in range(10)))
_STAGES = ("total", "queue", "preprocess", "prefill", "decode")
_IDLE_WINDOW_S = 10.0

disable_created_metrics()  # type: ignore[no-untyped-call]


_TOTALS = {
    "patches": "Patches in the pictures that were answered.",
    "patches_encoded": "Those that could not be reused.",
    "draft_tokens": "Tokens that were drafted.",
    "draft_tokens_accepted": "Those that were right.",
    "tokens_prefilled": "Prompt tokens that were prefilled.",
    "results_free": "The model's own answers that needed no pass.",
    "zombie_steps": "Steps that a row took after its answer had ended.",
}


class Metrics(Collector):
    """What is counted as it happens. What every frame adds to is kept in plain numbers, which cost less."""

    def __init__(self, engine: ModelLink, detector: ModelLink) -> None:
        self.registry = CollectorRegistry()
        counter = partial(Counter, namespace="vlmstream", registry=self.registry)
        self.errors = counter("errors", "Queries that failed, and calls turned away as busy.", ["code"])
        self.alerts = counter("alerts", "Alerts that were announced.", ["state"])
        self._engine = engine
        self._latency = {stage: Histogram(_SECONDS) for stage in _STAGES}
        self._rows, self._pictures = Histogram(_SIZES), Histogram(_SIZES)
        self._totals = dict.fromkeys(_TOTALS, 0)
        self._busy = {"engine": 0.0, "detector": 0.0}  # seconds
        self._kv_tokens = 0
        self._steps: deque[tuple[float, float]] = deque()  # when each ended, and how long it took
        engine.usage_listener, detector.usage_listener = self._count_tick, self._count_detection
        self.registry.register(self)

    def count_result(self, event: Event, answer: Result) -> None:
        for stage, ms in event["latency_ms"].items():
            self._latency[stage].observe(ms / 1e3)
        reuse, totals = answer.reuse, self._totals
        totals["patches"] += reuse.patches
        totals["patches_encoded"] += reuse.patches_encoded
        totals["draft_tokens"] += reuse.drafted
        totals["draft_tokens_accepted"] += reuse.accepted
        totals["tokens_prefilled"] += reuse.tokens_prefilled
        totals["results_free"] += event["work"] == NO_WORK

    def _count_tick(self, usage: Usage) -> None:
        self._kv_tokens = usage.kv_tokens
        if usage.seconds:
            self._rows.observe(usage.rows)
            self._pictures.observe(usage.pictures)
            self._totals["zombie_steps"] += usage.zombies
            self._busy["engine"] += usage.seconds
            self._steps.append((now := time.monotonic(), usage.seconds))
            while self._steps[0][0] < now - _IDLE_WINDOW_S:
                self._steps.popleft()

    def _count_detection(self, usage: Usage) -> None:
        self._busy["detector"] += usage.seconds

    def collect(self) -> Iterator[Metric]:
        latency = HistogramMetricFamily(
            "vlmstream_latency_seconds", "From a frame to its result.", labels=["stage"]
        )
        for stage, histogram in self._latency.items():
            histogram.add_to(latency, stage)
        yield latency
        for name, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"vlmstream_{name}", meaning, self._totals[name])
        yield self._rows.add_to(
            HistogramMetricFamily("vlmstream_batch_rows", "Answers that advance in a step.")
        )
        yield self._pictures.add_to(
            HistogramMetricFamily("vlmstream_batch_pictures", "Pictures that a step encodes.")
        )
        yield GaugeMetricFamily(
            "vlmstream_kv_tokens_used", "Reserved positions of the KV pool.", self._kv_tokens
        )
        yield GaugeMetricFamily(
            "vlmstream_kv_tokens", "Its size.", getattr(self._engine.info, "kv_tokens", 0)
        )
        yield GaugeMetricFamily(
            "vlmstream_device_idle_ratio", "The last 10 s without a step.", self._idle_share()
        )
        yield _counters(
            "vlmstream_device_busy_seconds", "Time with a step on the device.", "model", self._busy
        )

    def _idle_share(self) -> float:
        start = time.monotonic() - _IDLE_WINDOW_S
        busy = sum(min(seconds, end - start) for end, seconds in self._steps if end > start)
        return max(0.0, 1 - busy / _IDLE_WINDOW_S)


class StreamCensus(Collector):
    """Read from the streams when it is asked for."""

    def __init__(self, streams: Collection[Stream]) -> None:
        self._streams = streams
        self._removed = Tally(asdict(Counters()))

    def retire(self, stream: Stream) -> None:
        """So that no total ever falls."""
        self._removed.update(vars(stream.counters))

    def collect(self) -> Iterator[Metric]:
        for name, removed in self._removed.items():
            total = removed + sum(getattr(stream.counters, name) for stream in self._streams)
            yield CounterMetricFamily(f"vlmstream_{name}", f"The sum of all streams' {name}.", total)
        states = Tally(stream.state for stream in self._streams)
        yield _gauges("vlmstream_streams", "Streams.", "state", {s: states[s] for s in get_args(State)})
        worst = max((stream.lag_ms for stream in self._streams), default=0) / 1e3
        yield GaugeMetricFamily(
            "vlmstream_lag_seconds", "The most that a reader is behind its source.", worst
        )
        kept = [stream for stream in self._streams if stream.origin != "socket"]
        yield _gauges(
            "vlmstream_stream_live", "1 if live.", "stream", {s.id: s.state == "live" for s in kept}
        )
        yield _gauges(
            "vlmstream_stream_lag_seconds", "Its lag.", "stream", {s.id: s.lag_ms / 1e3 for s in kept}
        )
        results = {stream.id: float(stream.counters.results) for stream in kept}
        yield _counters("vlmstream_stream_results", "Its results.", "stream", results)


class ProcessCensus(Collector):
    """Read from the processes when it is asked for."""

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
        yield _counters("process_cpu_seconds", "User and system time.", "process", self._cpu)
        yield GaugeMetricFamily("vlmstream_cores", "The machine's cores.", os.cpu_count() or 1)
        yield _gauges("vlmstream_ready", "1 if loaded.", "model", {n: bool(m.info) for n, m in models})
        yield _counters("vlmstream_restarts", "Replacements.", "model", {n: m.restarts for n, m in models})
        held = {name: float(link.pictures_held) for name, link in models}
        yield _gauges("vlmstream_pictures_held", "Shared-memory slots in use.", "model", held)


def _gauges(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=[label]), values)


def _counters(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: dict[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
