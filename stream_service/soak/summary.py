"""Turns a report into lines and tables, which the terminal and the HTML page both show."""

from dataclasses import astuple
from typing import NamedTuple

from stream_service.soak.report import SoakReport
from stream_service.soak.tally import PARTS

_ROWS = {"sender": "Sender's clock", "server": "Server's clock"}
_ROWS |= {part: f"  {part}" for part in PARTS} | {"overhead": "Overhead"}


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]


def setting(report: SoakReport) -> list[str]:
    plan, service = report.plan, report.service
    model = ", ".join(str(service[name]) for name in ("model", "device", "dtype") if name in service)
    lines = [
        model + (", with random weights" if service.get("random_weights") else ""),
        f"Streams: {plan['streams']} over {plan['transport']}, {plan['width']}x{plan['height']} at "
        f"{plan['fps']:g} a second for {plan['duration']:g} s, of {plan['video'] or 'a made-up scene'}",
    ]
    if planted := plan["events"]:
        visitor = plan["visitor"] or "a drawn figure"
        lines.append(
            f"Events: one in {planted['event_every']:g} s on each camera, of {visitor} "
            f"at {planted['visitor_height']:.0%} of the frame's height. Motion: {planted['motion']}"
        )
    return lines


def events(report: SoakReport) -> Table:
    rows = []
    if found := report.figures.events:
        planted = report.plan["events"]
        for name, kind in (
            (f"Visits of {planted['visit_s']:g} s", found.visits),
            (f"Lasting {planted['event_every'] / 2:g} s", found.lasting),
        ):
            for outcome, count, spread in (
                ("seen", kind.seen, kind.seen_ms),
                ("confirmed", kind.confirmed, kind.confirmed_ms),
            ):
                times = [f"{ms:,.0f}" for ms in (spread.p50, spread.p90, spread.max)] if spread else [""] * 3
                if kind.planted:
                    share = [f"{count:,} of {kind.planted:,}", f"{count / kind.planted:.1%}"]
                    rows.append([f"{name}, {outcome}", *share, *times])
    return Table(["Events", "Count", "Share", "p50 ms", "p90 ms", "Most"], rows)


def latencies(report: SoakReport) -> Table:
    spreads = [(_ROWS[name], spread) for name, spread in report.figures.latency_ms.items() if spread]
    rows = [[name, f"{s.count:,}", *(f"{ms:,.1f}" for ms in astuple(s)[1:])] for name, s in spreads]
    return Table(["Milliseconds", "Count", "p50", "p90", "p99", "p99.9", "Most"], rows)


def streams(report: SoakReport) -> Table:
    """Returns the table of streams, with the worst first."""
    rows = []
    for stream in report.figures.streams:
        p99 = {clock: spread.p99 if spread else 0.0 for clock, spread in stream.latency_ms.items()}
        cells = [stream.stream, f"{stream.frames_due:,}", f"{stream.answered:.2%}"]
        rows.append(
            (stream.answered, -p99[report.judged_clock], cells + [f"{ms:,.1f}" for ms in p99.values()])
        )
    return Table(
        ["Stream", "Due", "Answered", "Sender's p99", "Server's p99"], [row[2] for row in sorted(rows)]
    )


def search(report: SoakReport) -> Table:
    rows = [
        [
            str(s.streams),
            f"{s.p99_ms or 0:,.1f}",
            f"{s.worst_answered if s.visits_seen is None else s.visits_seen:.2%}",
            ", ".join(s.failures) or "passed",
        ]
        for s in (report.search.steps if report.search else [])
    ]
    has_visits = report.search and any(step.visits_seen is not None for step in report.search.steps)
    return Table(["Streams", "p99", "Visits seen" if has_visits else "Worst answered", "Verdict"], rows)


def findings(report: SoakReport) -> list[str]:
    figures, load, target = report.figures, report.figures.load, report.plan["p99_ms"]
    timed = "Tracks events" if report.plan["tracks"] else "Results"
    lines = [f"{timed}: {figures.results:,}. The worst stream had {figures.worst_answered:.2%} answered."]
    if found := figures.events:
        lines += [
            "An event is seen if the model answered one of its frames, and confirmed if it then said yes.",
            f"False yeses: {found.false_yeses:,} of {found.empty_answers:,} answers with no visitor in view.",
            f"The longest that a camera waited for an answer: {found.longest_wait_s:.1f} s.",
        ]
    if figures.free_share is not None:
        lines.append(f"Free answers, to a scene that had not changed: {figures.free_share:.1%}.")
    if figures.errors:
        lines.append("Errors: " + ", ".join(f"{code} {count:,}" for code, count in figures.errors.items()))
    if memory := [interval.memory_mb for interval in figures.timeline if interval.memory_mb]:
        lines.append(f"Memory: {memory[0]:,.0f} MB at the start, {memory[-1]:,.0f} at the end.")
    cores = ", ".join(f"{name} {used:.2f}" for name, used in load.cpu.items() if used)
    lines.append(f"Cores used: generator {load.generator_cpu:.2f}{cores and ', '}{cores}.")
    if load.patches_reused is not None:
        lines.append(f"Patches reused: {load.patches_reused:.0%}.")
    why = ", since codecs add a frame or more to the sender's" * (report.judged_clock == "server")
    judged = f"--p99-ms judges the {report.judged_clock}'s clock{why}"
    lines.append(f"{judged}." if target else f"No latency target was given. {judged}.")
    return lines + report.verdict.notes


def outcome(report: SoakReport) -> list[str]:
    lines = [f"FAILED: {reason}" for reason in report.verdict.failures.values()] or ["PASSED"]
    if report.search:
        lines.append(f"The most streams that pass: {report.search.max_streams}")
    if bottleneck := report.search.bottleneck if report.search else report.verdict.bottleneck:
        lines.append(f"Bottleneck: {bottleneck}")
    return lines
