"""Times every frame that was due, answered or not.

A service that stalls skips frames, so its few late results would vanish among the timely ones. Here a skipped
frame counts too, as having waited for the next result of its query.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hdrh.histogram import HdrHistogram

from stream_service.soak.plan import Plan

PARTS = ("queue", "preprocess", "prefill", "decode")
_NO_WORK = {"patches": 0, "tokens": 0}
_TICKS_A_MS = 100
_LONGEST_MS = 3_600_000


@dataclass(frozen=True)
class Percentiles:
    """A count of latencies, and their percentiles in milliseconds."""

    count: int
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


class Latencies:
    """A histogram of latencies in milliseconds."""

    def __init__(self, digits: int = 3) -> None:
        self._hdr = HdrHistogram(1, _LONGEST_MS * _TICKS_A_MS, digits, word_size=4)

    def record(self, ms: float) -> None:
        self._hdr.record_value(round(min(max(ms, 0), _LONGEST_MS) * _TICKS_A_MS))

    @staticmethod
    def merged(histograms: Iterable["Latencies"]) -> "Latencies":
        whole = Latencies()
        for histogram in histograms:
            if histogram._hdr.get_total_count():
                whole._hdr.add(histogram._hdr)
        return whole

    def percentiles(self) -> Percentiles | None:
        if not (count := self._hdr.get_total_count()):
            return None
        ticks = self._hdr.get_percentile_to_value_dict([50, 90, 99, 99.9, 100])
        return Percentiles(count, *(value / _TICKS_A_MS for value in ticks.values()))

    def encoded(self) -> str:
        return str(self._hdr.encode().decode())


class Tally:
    """The figures of all streams, for the frames due from `start` to `end` by `time.monotonic`."""

    def __init__(self, plan: Plan) -> None:
        self.start = self.end = math.inf
        self.intervals = min(max(round(plan.duration), 8), 240)
        self.interval_s = plan.duration / self.intervals
        self.over_time = [Latencies(digits=2) for _ in range(self.intervals)]  # the sender's clock
        self.answers_over_time = [0] * self.intervals
        self.parts = {part: Latencies() for part in (*PARTS, "overhead")}
        self.lateness = Latencies()  # of the generator itself
        self.errors: Counter[str] = Counter()
        self.reused = self.free = 0

    def counts(self, due: float) -> bool:
        return self.start <= due < self.end

    def interval(self, due: float) -> int:
        return min(int((due - self.start) / self.interval_s), self.intervals - 1)


class StreamTally:
    """The figures of one stream. It adds to `whole` too."""

    def __init__(self, plan: Plan, whole: Tally) -> None:
        self.origin = math.inf  # when frame 0 is due
        self.sent = 0
        self.clocks = {"sender": Latencies(), "server": Latencies()}
        self.answers = dict.fromkeys(plan.strides, 0)
        self._newest = dict.fromkeys(plan.strides, -1)  # by query, the frame last answered
        self._fps, self._strides, self._whole = plan.fps, plan.strides, whole

    def due(self, frame: float) -> float:
        return self.origin + frame / self._fps

    @property
    def measured_frames(self) -> range:
        if math.isinf(self._whole.start) or math.isinf(self.origin):
            return range(0)
        first, end = (math.ceil((t - self.origin) * self._fps) for t in (self._whole.start, self._whole.end))
        return range(first, end)

    @property
    def frames_due(self) -> int:
        return len(self.measured_frames)

    @property
    def answered(self) -> float:
        """The share of due frames that its worst query answered. `max_fps` may cost one answer."""
        due = self.frames_due
        owed = {q: due if stride == 1 else math.ceil(due / stride) - 1 for q, stride in self._strides.items()}
        return min(1.0, *(self.answers[query] / max(count, 1) for query, count in owed.items()))

    @property
    def has_begun(self) -> bool:
        return min(self._newest.values()) >= 0

    @property
    def is_complete(self) -> bool:
        return all(self.due(frame + 1) >= self._whole.end for frame in self._newest.values())

    def record(self, result: dict[str, Any], frame: int, now: float) -> None:
        """Counts a result or a `tracks` event once, and only for a timed query and a frame that was sent."""
        query, latency, whole = result["query"], result["latency_ms"], self._whole
        if result.get("reused"):
            whole.reused += 1
            return
        is_loading = result.get("detected_frame", 0) is None  # tracks come before the detector's first answer
        if is_loading or query not in self._newest or not self._newest[query] < frame < self.sent:
            return
        stride = self._strides[query]
        for step in range(max(int((frame - self._newest[query]) / stride + 1e-6), 1)):
            self._time(
                self.due(frame - step * stride), now, latency["total"] + step * stride / self._fps * 1e3
            )
        self._newest[query] = frame
        if whole.counts(due := self.due(frame)):
            self.answers[query] += 1
            whole.answers_over_time[whole.interval(due)] += 1
            if latency.keys() >= set(PARTS):  # a `tracks` event has only a total, and no `work`
                whole.free += result["work"] == _NO_WORK
                for part in PARTS:
                    whole.parts[part].record(latency[part])
                whole.parts["overhead"].record((now - due) * 1e3 - latency["prefill"] - latency["decode"])

    def close(self, now: float) -> None:
        """Ends the tally, and times each unanswered frame as having waited until now."""
        newest, self._newest = self._newest, {}  # nothing that comes later is counted
        for query, frame in newest.items():
            due, gap = self.due(frame), self._strides[query] / self._fps
            while self.frames_due and (due := due + gap) < self._whole.end:
                self._time(due, now, (now - due) * 1e3)

    def _time(self, due: float, now: float, server_ms: float) -> None:
        if self._whole.counts(due):
            self.clocks["sender"].record((now - due) * 1e3)
            self.clocks["server"].record(server_ms)
            self._whole.over_time[self._whole.interval(due)].record((now - due) * 1e3)
