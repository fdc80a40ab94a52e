"""Scores a rule on a recording against labelled spans: frame by frame, and alert by alert."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, groupby
from typing import Any

from stream_service.errors import InputError
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.sources.parts import Part, parse_time

_STEPS = 10_000  # of thresholds from 0 to 1
_DASH = r"\s*[-\u2013]\s*"


def parse_labels(written: Iterable[str]) -> list[Part]:
    """Returns spans such as `23-45,0:50-1:10` in order, with those that overlap joined. Raises InputError."""
    texts = re.findall(r"[^,;\s]+", re.sub(_DASH, "-", ",".join(written)))
    if not texts:
        raise InputError("bad_settings", "--yes is empty: give spans such as 23-45,50-70, or `none`")
    spans: list[Part] = []
    for span in sorted(_span(text) for text in texts if text.lower() != "none"):
        if spans and span.start < spans[-1].end:
            spans[-1] = Part(spans[-1].start, max(spans[-1].end, span.end))
        else:
            spans.append(span)
    return spans


def _span(text: str) -> Part:
    try:
        start, end = map(parse_time, text.split("-"))
    except ValueError:
        raise InputError(
            "bad_settings", f"--yes: {text[:40]!r} is not a span such as 23-45 or 0:50-1:10"
        ) from None
    if end <= start:
        raise InputError("bad_settings", f"--yes: the span {text} must end later than it starts")
    return Part(start, end)


class Answers:
    """One query's answer at each of these times, with whether its rule should be met.

    An answer stands until the next, so a query that `when` or `max_fps` holds back is scored like the others.
    """

    def __init__(
        self, query: Query, results: Sequence[Any], times: Iterable[float], labels: Sequence[Part]
    ) -> None:
        self._query, self._labelled = query, list[tuple[Any, bool]]()
        by_time, standing = {result["pts"] or 0.0: result for result in results}, None
        for time in times:
            standing = by_time.get(time, standing)
            self._labelled.append((standing, any(span.holds(time) for span in labels)))

    def score(self, rule: Rule) -> dict[str, int]:
        """Counts frames. One whose answer says nothing, as an unfamiliar one, does not meet the rule."""
        judged = [(is_yes, self._meets(rule, result)) for result, is_yes in self._labelled]
        return {"misses": judged.count((True, False)), "false_alarms": judged.count((False, True))}

    @property
    def counts(self) -> dict[str, int]:
        return {"frames": len(self._labelled), "yes_frames": sum(is_yes for _, is_yes in self._labelled)}

    def best_threshold(self, rule: Rule) -> float | None:
        """Returns the `min_probability` with the fewest wrong frames, or None if it changes nothing.

        Many are as good, so it is from the middle of the widest range of those, which leaves most room.
        """
        at_step = cache(lambda step: rule.model_copy(update={"min_probability": step / _STEPS}))
        changes, matters = [0] * (_STEPS + 1), False  # in the number of wrong frames, by step
        for result, is_yes in self._labelled:
            lowest = self._meets(at_step(0), result)
            flip = bisect_left(
                range(_STEPS + 1), True, key=lambda n: self._meets(at_step(n), result) != lowest
            )
            if flip <= _STEPS:
                changes[flip] += 1 if lowest == is_yes else -1
                matters = True
        wrong = list(accumulate(changes))
        fewest = min(wrong)
        ranges = (
            list(steps) for count, steps in groupby(range(_STEPS + 1), wrong.__getitem__) if count == fewest
        )
        widest = max(ranges, key=len)
        short = (round(widest[len(widest) // 2], digits) for digits in (-2, -1, 0))
        return next(step for step in short if widest[0] <= step <= widest[-1]) / _STEPS if matters else None

    def _meets(self, rule: Rule, result: Any) -> bool:
        if result and self._query.each:
            return any(rule.is_met({**result, **found}) for found in result["value"] or ())  # type: ignore[typeddict-item]
        return bool(result and rule.is_met(result))


def score_alerts(events: Iterable[Mapping[str, Any]], labels: Sequence[Part]) -> dict[str, Any]:
    """Matches alerts to spans. Each finds at most one, or an alert that never ends would find them all."""
    alerts: dict[str, dict[str, Any]] = {}
    for event in events:
        edge = "start" if event["state"] == "started" else "end"
        alerts.setdefault(event["id"], {"start": None, "end": None})[edge] = event["pts"] or 0.0
    missed, false, repeated = list(labels), 0, 0
    for alert in alerts.values():
        end = math.inf if alert["end"] is None else alert["end"]
        touched = [span for span in labels if alert["start"] < span.end and end >= span.start]
        if found := next((span for span in touched if span in missed), None):
            missed.remove(found)
        else:
            false, repeated = false + (not touched), repeated + bool(touched)
    return {
        "alerts": list(alerts.values()),
        "spans_found": len(labels) - len(missed),
        "spans_missed": [span._asdict() for span in missed],
        "false_alerts": false,
        "repeated_alerts": repeated,
    }
