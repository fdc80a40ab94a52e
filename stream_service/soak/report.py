"""What a soak found. As JSON, these are the fields that docs/soak.md describes."""

from dataclasses import dataclass, field
from typing import Any

from stream_service.soak.plan import Clock
from stream_service.soak.sightings import EventFigures, event_figures
from stream_service.soak.tally import Latencies, Percentiles
from stream_service.soak.trial import SoakTrial

MEMORY = "process_resident_memory_bytes"


@dataclass(frozen=True)
class StreamFigures:
    stream: str
    frames_due: int
    answered: float
    lost: str | None
    latency_ms: dict[str, Percentiles | None]  # by clock
    histograms: dict[str, str]


@dataclass(frozen=True)
class Interval:
    at_s: float
    p50_ms: float | None
    p99_ms: float | None
    results_per_s: float
    memory_mb: float | None


@dataclass(frozen=True)
class Load:
    """How busy the generator and the service were. CPU use is in cores."""

    generator_cpu: float
    generator_late_ms: Percentiles | None
    cores: float | None = None
    cpu: dict[str, float] = field(default_factory=dict)  # by process
    device_busy: dict[str, float] = field(default_factory=dict)  # by model
    patches_reused: float | None = None
    restarts: float | None = None


@dataclass(frozen=True)
class Figures:
    results: int
    reused: int
    errors: dict[str, int]
    worst_answered: float
    latency_ms: dict[str, Percentiles | None]  # by clock, and by part
    load: Load
    streams: list[StreamFigures]
    timeline: list[Interval]
    free_share: float | None = None  # of the results, those that needed no pass
    events: EventFigures | None = None


@dataclass(frozen=True)
class SoakVerdict:
    failures: dict[str, str]  # a sentence for each reason
    generator_limited: bool
    bottleneck: str | None  # of a run that failed
    notes: list[str]


@dataclass(frozen=True)
class SearchStep:
    streams: int
    failures: list[str]
    p99_ms: float | None
    worst_answered: float
    visits_seen: float | None


@dataclass(frozen=True)
class StreamSearch:
    max_streams: int
    bottleneck: str
    steps: list[SearchStep]


@dataclass(frozen=True, kw_only=True)
class SoakReport:
    version: int = 1
    passed: bool
    judged_clock: Clock
    service: dict[str, Any]
    plan: dict[str, Any]
    verdict: SoakVerdict
    search: StreamSearch | None
    figures: Figures


def figures_of(trial: SoakTrial) -> Figures:
    tally, streams = trial.tally, [camera.tally for camera in trial.cameras]
    clocks = {clock: Latencies.merged(s.clocks[clock] for s in streams) for clock in streams[0].clocks}
    results = sum(tally.answers_over_time)
    planted = [camera.events for camera in trial.cameras if camera.events]
    return Figures(
        results=results,
        reused=tally.reused,
        errors=dict(tally.errors),
        worst_answered=min(stream.answered for stream in streams),
        latency_ms={name: histogram.percentiles() for name, histogram in (clocks | tally.parts).items()},
        load=_load(trial),
        streams=[
            StreamFigures(
                camera.stream,
                stream.frames_due,
                stream.answered,
                camera.lost,
                {clock: histogram.percentiles() for clock, histogram in stream.clocks.items()},
                {clock: histogram.encoded() for clock, histogram in stream.clocks.items()},
            )
            for camera, stream in zip(trial.cameras, streams, strict=True)
        ],
        timeline=_timeline(trial),
        free_share=tally.free / results if results and not trial.plan.tracks else None,
        events=event_figures(planted) if planted else None,
    )


def _timeline(trial: SoakTrial) -> list[Interval]:
    tally = trial.tally
    memory = {tally.interval(r.time): r.total(MEMORY) / 1e6 or None for r in trial.samples}
    return [
        Interval(
            at_s=index * tally.interval_s,
            p50_ms=spread.p50 if spread else None,
            p99_ms=spread.p99 if spread else None,
            results_per_s=tally.answers_over_time[index] / tally.interval_s,
            memory_mb=memory.get(index),
        )
        for index, spread in enumerate(histogram.percentiles() for histogram in tally.over_time)
    ]


def _load(trial: SoakTrial) -> Load:
    late = trial.tally.lateness.percentiles()
    if len(trial.samples) < 2:
        return Load(trial.own_cpu, late)
    first, *_, last = trial.samples

    def rates(metric: str) -> dict[str, float]:
        return {label: grown / (last.time - first.time) for label, grown in last.since(first, metric).items()}

    def grown(metric: str) -> float:
        return last.total(metric) - first.total(metric)

    patches = grown("vlmstream_patches_total")
    return Load(
        trial.own_cpu,
        late,
        cores=last.total("vlmstream_cores") or None,
        cpu=rates("process_cpu_seconds_total"),
        device_busy=rates("vlmstream_device_busy_seconds_total"),
        patches_reused=1 - grown("vlmstream_patches_encoded_total") / patches if patches else None,
        restarts=grown("vlmstream_restarts_total"),
    )
