"""The rows of the spreadsheets: each visit, each alert, and each hour.

Times are local and have no offset, since spreadsheets read no other form. A `zone` of None is the machine's.
"""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from typing import Any

Row = dict[str, Any]

VISIT_COLUMNS = ("stream", "query", "prompt", "id", "entered", "left", "seconds", "entered_pts", "left_pts")
ALERT_COLUMNS = (
    *("stream", "stream_name", "query", "prompt", "time", "end_time", "seconds", "value", "probability"),
    *("count", "object", "direction", "dwell_s", "description", "verified", "pts", "id"),
)
HOUR_COLUMNS = ("stream", "query", "prompt", "start", "end", "in", "out", "mean", "max", "yes_s", "watched_s")


def local_time(time: str | None, zone: tzinfo | None) -> str | None:
    return time and f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M:%S}"


def video_time(pts: float) -> str:
    """Returns a place in a video as a player shows it: h:mm:ss."""
    minutes, seconds = divmod(max(int(pts), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def visit_row(visit: Mapping[str, Any], zone: tzinfo | None, *, is_recording: bool = False) -> Row:
    """Returns a visit's row. A recording's has the video's times, since the clock only timed the work."""
    times = {
        end: video_time(visit.get(f"{end}_pts", 0)) if is_recording else local_time(visit[end], zone)
        for end in ("entered", "left")
    }
    return {**visit, **times}


def alert_row(alert: Mapping[str, Any], zone: tzinfo | None) -> Row:
    """Returns a listed alert's row. It has no links, which would open its pictures to any reader."""
    start, end, value = alert["time"], alert["end_time"], alert["value"]
    lasted = datetime.fromisoformat(end) - datetime.fromisoformat(start) if end else None
    locates = alert["kind"] in ("detect", "point")
    return {
        **alert,
        "time": local_time(start, zone),
        "end_time": local_time(end, zone),
        "seconds": None if lasted is None else round(lasted.total_seconds(), 2),
        "value": None if locates else value,
        "count": len(value or ()) if locates else None,
        "object": alert.get("object", {}).get("id"),
    }


def hour_rows(summary: Mapping[str, Any], zone: tzinfo | None) -> list[Row]:
    """Returns a row for each hour of a summary. `watched_s` tells a quiet hour from an outage."""
    rows = []
    for hour in summary["hours"]:
        lasted = list(zip(summary["states"], hour["seconds"], strict=True))
        yes_s = sum(seconds for state, seconds in lasted if state["value"] is True)
        rows.append(
            {name: summary[name] for name in ("stream", "query", "prompt")}
            | {name: local_time(hour[name], zone) for name in ("start", "end")}
            | (hour["crossings"] or {})
            | {name: hour[name] for name in ("mean", "max")}
            | {"yes_s": round(yes_s) if summary["kind"] == "yes_no" else None}
            | {"watched_s": round(sum(seconds for state, seconds in lasted if state["type"] != "gap"))}
        )
    return rows
