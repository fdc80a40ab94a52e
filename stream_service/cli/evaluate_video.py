"""`vlmstream eval VIDEO`: how often queries and their rules are wrong on a labelled recording."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from stream_service.alerts.replay import replay
from stream_service.cli.outcome import Exit, check_writable, inform
from stream_service.cli.video_scores import Answers, parse_labels, score_alerts
from stream_service.cli.watch import consume
from stream_service.errors import InputError
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.settings.model import Settings
from stream_service.sources.parts import Part
from stream_service.validation import naming
from stream_service.watching.feeds import SourceFeed
from stream_service.watching.library import watch
from stream_service.watching.plan import make_plan

STANDARD_OUTPUT = Path("-")
_KINDS_WITH_A_YES = ("yes_no", "detect", "point")
# The fields of a rule that say nothing about the video, and those that a replay cannot judge.
_LEFT_OUT = {"describe", "describe_prompt", "describe_model", "clip", "during", "modes"}
_NEED_THE_VIDEO = {"verify", "dwell_s"}

Events = dict[tuple[str, str], list[Any]]  # by query and type


def evaluate_video(
    settings: Settings, video: str, yes: list[str], queries: list[Any], json_file: Path | None, **options: Any
) -> int:
    check_writable(json_file)
    if json_file and json_file.resolve() == Path(video).resolve():
        raise InputError("bad_settings", f"--json would overwrite {video}")
    settings = settings.model_copy(update={"webhooks": [], "notify": []})  # a trial alerts nobody
    written = [_with_rule(query) for query in queries]
    plan = make_plan(video, written, settings, options)
    if not any(query.alert for query in plan.spec.queries):
        raise InputError("bad_query", "no query can be scored: give one an `alert`, which says what is a yes")
    start, end = plan.options.part
    labels = [Part(max(a, start), min(b, end)) for a, b in parse_labels(yes) if a < end and b > start]
    assert plan.spec.origin
    feed = SourceFeed(plan, plan.spec.origin)
    feed.check()
    if not feed.is_recording:
        raise InputError("bad_source", f"eval needs a recording, and {feed.source.shown} is live")
    with naming("--yes"):
        feed.check_frames(Part(labels[-1].start if labels else 0))

    def run() -> Events:
        events: Events = defaultdict(list)
        watching = watch(video, written, config=settings, on_progress=inform, **options)
        if code := consume(watching, lambda event: events[event["query"], event["type"]].append(event)):
            raise typer.Exit(code)
        return events

    events, rows, rerun = run(), [], []
    for query, as_written in zip(plan.spec.queries, written, strict=True):
        if not query.alert:
            inform(f"The query {query.id!r} is not scored, since it has no `alert`")
            continue
        rows.append(row := _row(query, events, labels))
        if not (best := row["best"]):
            continue
        as_written["alert"]["min_probability"] = best["threshold"]
        if query.each or query.when or _NEED_THE_VIDEO & as_written["alert"].keys():
            rerun.append(row)
        else:
            tuned = query.model_copy(update={"alert": _at(query, best["threshold"])})
            best |= score_alerts(asyncio.run(replay(tuned, events[query.id, "result"], settings)), labels)
    if rerun:
        inform("Playing the video again, for the rules that need its frames at their best thresholds")
        events = run()
        for row in rerun:
            row["best"] |= score_alerts(events[row["query"], "alert"], labels)

    rows.sort(key=lambda row: (not row["frames"], _faults(row["best"] or row["written"])))
    report = {"video": feed.source.shown, "yes": [span._asdict() for span in labels], "queries": rows}
    if json_file == STANDARD_OUTPUT:
        print(json.dumps(report))
        return Exit.DONE
    print("\n\n".join(_described(rank, row, len(labels)) for rank, row in enumerate(rows, 1)))
    if json_file:
        json_file.write_text(json.dumps(report, indent=2), "utf-8")
    return Exit.DONE


def _with_rule(query: dict[str, Any]) -> dict[str, Any]:
    """Returns the query with the part of its rule that is scored, or else with the default rule."""
    if query.get("alert") is None and query["kind"] not in _KINDS_WITH_A_YES:
        return query
    return query | {"alert": {k: v for k, v in (query.get("alert") or {}).items() if k not in _LEFT_OUT}}


def _at(query: Query, threshold: float) -> Rule:
    assert query.alert
    return query.alert.model_copy(update={"min_probability": threshold})


def _row(query: Query, events: Events, labels: Sequence[Part]) -> dict[str, Any]:
    """Returns a query's scores, but for the alerts at its best threshold. A crossing has only alerts."""
    rule = query.alert
    assert rule
    times = {each["pts"] or 0.0 for (_, kind), found in events.items() if kind == "result" for each in found}
    answers = Answers(query, events[query.id, "result"], [] if rule.crossing else sorted(times), labels)
    threshold = answers.best_threshold(rule)
    alerts = score_alerts(events[query.id, "alert"], labels)
    return {
        "query": query.id,
        "prompt": query.prompt,
        **answers.counts,
        "written": {"threshold": rule.min_probability, **answers.score(rule), **alerts},
        "best": None
        if threshold is None
        else {"threshold": threshold, **answers.score(_at(query, threshold))},
    }


def _faults(score: dict[str, Any]) -> tuple[int, int]:
    wrong_alerts = len(score["spans_missed"]) + score["false_alerts"] + score["repeated_alerts"]
    return score["misses"] + score["false_alarms"], wrong_alerts


def _described(rank: int, row: dict[str, Any], spans: int) -> str:
    lines = [f"{rank}. {row['prompt'] or 'A caption'} ({row['query']})"]
    for name, score in (("As written", row["written"]), ("Best threshold", row["best"])):
        if not score:
            continue
        threshold = "" if score["threshold"] is None else f", min_probability: {score['threshold']:g}"
        lines.append(f"   {name}{threshold}")
        if row["frames"]:
            lines.append(
                f"     frames: {score['misses']} misses in {row['yes_frames']} yes, "
                f"{score['false_alarms']} false alarms in {row['frames'] - row['yes_frames']} no"
            )
        starts = ", ".join(f"{round(alert['start'], 1):g}" for alert in score["alerts"])
        lines.append(
            f"     alerts: {score['spans_found']} of {spans} spans found, {score['false_alerts']} false, "
            f"{score['repeated_alerts']} repeated" + (f"; they start at {starts} s" if starts else "")
        )
    return "\n".join(lines)
