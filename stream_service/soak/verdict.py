"""Judges a run. For one that failed, it gives the reasons and the bottleneck."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from stream_service.soak.plan import Plan
from stream_service.soak.report import Figures, SoakVerdict
from stream_service.soak.sightings import EventFigures
from stream_service.soak.tally import PARTS

_FULL = 0.85  # of a core, of the machine or of the device


def judge(plan: Plan, figures: Figures) -> SoakVerdict:
    failures = dict(_failures(plan, figures))
    is_late, load = _generator_is_late(plan, figures), figures.load
    notes = []
    if is_late and load.generator_late_ms:
        notes.append(
            f"The generator itself was a limit: 1% of frames left {load.generator_late_ms.p99:,.1f} ms late "
            f"or more. It used {load.generator_cpu:.0%} of a core. Give it a core of its own."
        )
    if not any(interval.memory_mb for interval in figures.timeline):
        notes.append("Memory was not judged: /metrics gave no figure.")
    if load.restarts:
        notes.append(f"A model's process was replaced {load.restarts:g} times.")
    return SoakVerdict(failures, is_late, _bottleneck(figures, is_late) if failures else None, notes)


def _failures(plan: Plan, figures: Figures) -> Iterator[tuple[str, str]]:
    if lost := next((stream for stream in figures.streams if stream.lost), None):
        yield "lost", f"{lost.stream} was lost: {lost.lost}"
    if figures.reused and not plan.events:  # with events, a reused result sees nothing
        yield "reused", f"{figures.reused:,} results were reused, and not the model's"
    if not figures.results:
        yield "no_results", "no frame was answered"
    elif figures.worst_answered < plan.least_answered:
        share = f"{figures.worst_answered:.2%} of its due frames answered"
        yield "answered", f"the worst stream had {share}, under {plan.least_answered:.2%}"
    if plan.events and figures.events:
        yield from _missed(figures.events, plan.events.min_seen)
    if plan.p99_ms and (spread := figures.latency_ms[plan.clock]) and spread.p99 > plan.p99_ms:
        yield "p99", f"p99 on the {plan.clock}'s clock is {spread.p99:,.1f} ms, over {plan.p99_ms:g}"
    if grew := growth([interval.p50_ms for interval in figures.timeline], least=20, share=0.25):
        yield "latency_growth", f"latency kept growing, from {grew[0]:,.1f} to {grew[1]:,.1f} ms"
    if grew := growth([interval.memory_mb for interval in figures.timeline], least=16, share=0.01):
        yield "memory_growth", f"memory kept growing, from {grew[0]:,.0f} to {grew[1]:,.0f} MB"


def _missed(events: EventFigures, least: float) -> Iterator[tuple[str, str]]:
    kinds = {"visits": events.visits, "lasting changes": events.lasting}
    missed = [
        f"{kind.seen:,} of {kind.planted:,} {name}"
        for name, kind in kinds.items()
        if kind.share is not None and kind.share < least
    ]
    if missed:
        yield "seen", f"it saw {' and '.join(missed)}, under {least:.1%}"
    elif not any(kind.planted for kind in kinds.values()):
        yield "seen", "no event began while it measured"


def growth(series: list[float | None], *, least: float, share: float) -> tuple[float, float] | None:
    """Returns the first and last quarters' medians if every quarter rose, and None for a step or a spike."""
    values = [value for value in series if value is not None]
    if len(values) < 4:
        return None
    levels = [median(values[len(values) * n // 4 : len(values) * (n + 1) // 4]) for n in range(4)]
    rise = levels[-1] - levels[0]
    is_steady = all(later - earlier > rise / 10 for earlier, later in pairwise(levels))
    return (levels[0], levels[-1]) if is_steady and rise > max(least, share * levels[0]) else None


def _generator_is_late(plan: Plan, figures: Figures) -> bool:
    """Returns whether frames left late by half a frame or a quarter of the target, and by over 5 ms."""
    late = figures.load.generator_late_ms
    return bool(late and late.p99 > max(min(500 / plan.fps, (plan.p99_ms or 400) / 4), 5))


def _bottleneck(figures: Figures, generator_is_late: bool) -> str:
    load = figures.load
    if load.generator_cpu > _FULL:
        return f"the generator, at {load.generator_cpu:.0%} of a core"
    for model, busy in load.device_busy.items():
        if busy > _FULL:
            return f"the {model}, whose device was busy {busy:.0%} of the time"
    if load.cores and sum(load.cpu.values()) + load.generator_cpu > _FULL * load.cores:
        users = sorted((load.cpu | {"generator": load.generator_cpu}).items(), key=lambda user: -user[1])
        return f"the machine's {load.cores:g} cores: " + ", ".join(
            f"{n} {c:.2f}" for n, c in users if c > 0.05
        )
    if generator_is_late:
        return "the generator, which was kept from sending on time"
    p99 = {name: spread.p99 for name, spread in figures.latency_ms.items() if spread and name in PARTS}
    if not p99:
        return "unknown, since nothing was answered"
    slowest = max(p99, key=p99.__getitem__)
    return f"nothing was full; the longest part is {slowest}, at p99 {p99[slowest]:,.1f} ms"
