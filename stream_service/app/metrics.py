"""A node's Prometheus metrics."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from engine.events import Result, Reuse, Usage
from stream_service.app.histogram import BucketCounts
from stream_service.app.polled_metrics import ProcessMetrics, StreamMetrics, counters
from stream_service.events import AlertEvent, ErrorEvent
from stream_service.ingest.pool import Ingest
from stream_service.limits import DEFAULT
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.scheduler import Scheduler
from stream_service.streams.events import NO_WORK
from stream_service.streams.listeners import LocalListener, LocalResult
from stream_service.streams.stream import Stream

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_SIZES = (0, *(2**power for power in range(10)))
_STAGES = ("total", "queue", "preprocess", "prefill", "decode")
_IDLE_WINDOW_S = 10.0
_DEFAULT_LABEL = "engine"  # of the default model; the others are labelled with their names
_TOTALS = {
    "patches": "Patches in the images that were answered.",
    "patches_encoded": "Patches that were encoded, and not reused.",
    "draft_tokens": "Tokens that were drafted.",
    "draft_tokens_accepted": "Drafted tokens that were right.",
    "tokens_prefilled": "Prompt tokens that were prefilled.",
    "results_free": "The model's own answers that needed no pass.",
    "zombie_steps": "Steps that a row took after its answer had ended.",
}


class Metrics(LocalListener):
    """Counts what happens. It keeps plain numbers, since prometheus_client's counters lock at every frame."""

    def __init__(
        self, links: Mapping[str, ModelLink], scheduler: Scheduler, streams: Iterable[Stream], ingest: Ingest
    ) -> None:
        by_label = {_DEFAULT_LABEL if name == DEFAULT else name: link for name, link in links.items()}
        self._default, self._scheduler = links[DEFAULT], scheduler
        self._streams = StreamMetrics(streams)
        self._processes = ProcessMetrics(by_label, lambda: [worker.pid for worker in ingest.workers])
        self._errors: Counter[str] = Counter()  # by code
        self._alerts: Counter[str] = Counter()  # by state
        self._latency = {stage: BucketCounts(_SECONDS) for stage in _STAGES}
        self._rows, self._images = BucketCounts(_SIZES), BucketCounts(_SIZES)
        self._totals = dict.fromkeys(_TOTALS, 0)
        self._busy = dict.fromkeys(by_label, 0.0)  # seconds
        self._kv_tokens = 0
        self._steps: deque[tuple[float, float]] = deque()  # when each ended, and how long it took
        scheduler.on_call_result = self._count_call
        for label, link in by_label.items():
            link.on_usage = partial(self._count_tick, label)

    def on_alert(self, event: AlertEvent) -> None:
        self._alerts[event["state"]] += 1

    def on_error(self, event: ErrorEvent) -> None:
        if "query" in event:
            self._errors[event["code"]] += 1

    def on_stream(self, stream: Stream) -> None:
        if stream.is_removed:
            self._streams.retire(stream)

    def on_answer(self, answer: LocalResult) -> None:
        if (event := answer.event)["reused"]:
            return
        for stage, ms in event["latency_ms"].items():
            self._latency[stage].observe(ms / 1e3)
        self._count_work(answer.output.reuse)
        self._totals["results_free"] += event["work"] == NO_WORK

    def _count_call(self, result: Result) -> None:
        self._count_work(result.reuse)

    def _count_work(self, reuse: Reuse) -> None:
        totals = self._totals
        totals["patches"] += reuse.patches
        totals["patches_encoded"] += reuse.patches_encoded
        totals["draft_tokens"] += reuse.drafted
        totals["draft_tokens_accepted"] += reuse.accepted
        totals["tokens_prefilled"] += reuse.tokens_prefilled

    def _count_tick(self, label: str, usage: Usage) -> None:
        self._busy[label] += usage.seconds
        if label != _DEFAULT_LABEL:
            return
        self._kv_tokens = usage.kv_tokens
        if usage.seconds:
            self._rows.observe(usage.rows)
            self._images.observe(usage.pictures)
            self._totals["zombie_steps"] += usage.zombies
            self._steps.append((now := time.monotonic(), usage.seconds))
            while self._steps[0][0] < now - _IDLE_WINDOW_S:
                self._steps.popleft()

    def collect(self) -> list[Metric]:
        return [*self._counted(), *self._streams.collect(), *self._processes.collect()]

    def _counted(self) -> Iterator[Metric]:
        errors = self._errors + Counter(busy=self._scheduler.refused_calls)
        yield counters(
            "vlmstream_errors", "Queries that failed, and calls turned away as busy.", "code", errors
        )
        yield counters("vlmstream_alerts", "Alerts that were announced.", "state", self._alerts)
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
        yield self._images.add_to(
            HistogramMetricFamily("vlmstream_batch_pictures", "Images that a step encodes.")
        )
        yield GaugeMetricFamily(
            "vlmstream_kv_tokens_used", "Reserved positions of the KV pool.", self._kv_tokens
        )
        info = self._default.info
        yield GaugeMetricFamily(
            "vlmstream_kv_tokens", "Positions in the KV pool.", info.kv_tokens if info else 0
        )
        yield GaugeMetricFamily(
            "vlmstream_device_idle_ratio", "The share of the last 10 s without a step.", self._idle_share()
        )
        yield counters(
            "vlmstream_device_busy_seconds", "Time with a step on the device.", "model", self._busy
        )

    def _idle_share(self) -> float:
        start = time.monotonic() - _IDLE_WINDOW_S
        busy = sum(min(seconds, end - start) for end, seconds in self._steps if end > start)
        return max(0.0, 1 - busy / _IDLE_WINDOW_S)
