"""Alerts made for a test."""

from datetime import UTC, datetime


def alert(number, seconds=None, **fields):
    time = datetime.fromtimestamp(number if seconds is None else seconds, UTC).isoformat()
    about = {"type": "alert", "id": f"{number:032x}", "stream": "door", "query": "q", "state": "started"}
    said = {"kind": "yes_no", "prompt": "Is it?", "value": True, "description": None, "snapshot": "link"}
    return about | said | {"time": time, "frame": 0, "pts": None, "probability": None} | fields


def ended(started):
    return started | {"state": "ended"}


def unsent(database, target):
    return [database.outbox.event(number) for number in database.outbox.waiting(target)]
