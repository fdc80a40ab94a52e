"""What a notification says of streams that are down or back."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, tzinfo

from stream_service.alerts.message import Notification, _line
from stream_service.events import HealthEvent

_MOST_NAMES, _LONGEST_BODY = 12, 1000
_DOWN = {"offline": "Offline", "model": "No answers", "unfamiliar": "Cannot judge"}
_BACK = {"offline": "offline", "model": "without answers", "unfamiliar": "unable to judge"}


def health_message(events: Sequence[HealthEvent], zone: tzinfo | None) -> Notification:
    """Returns one message for all these events. Streams with the same news share a line."""

    def local(time: str) -> str:
        return f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M %Z}"

    latest = {(event["stream"], event["problem"]): event for event in events}.values()
    groups: dict[tuple[object, ...], list[HealthEvent]] = defaultdict(list)
    for event in sorted(latest, key=lambda event: event["state"] != "down"):
        groups[event["problem"], event["removed"], event["state"] == "down" and event["cause"]].append(event)
    lines = []
    for group in groups.values():
        event, since = group[0], local(min(each["since"] for each in group))
        if event["state"] == "down":
            news = f"{_DOWN[event['problem']]} since {since}, because {_line(event['cause']).rstrip('.')}."
        else:
            news = "No longer watched" if event["removed"] else "Working again"
            end = local(max(each["time"] for each in group))
            news += f", after being {_BACK[event['problem']]} from {since} to {end}."
        lines.append(f"{_names(group)}: {news}")
    return Notification(_title(list(latest)), "\n".join(lines)[:_LONGEST_BODY], None)


def _title(events: list[HealthEvent]) -> str:
    down = [event for event in events if event["state"] == "down"]
    back = [event for event in events if not event["removed"]]
    count = len({event["stream"] for event in down or back or events})
    subject = f"{_names((down or back or events)[:1])} is" if count == 1 else f"{count} cameras are"
    if down:
        return (
            f"{subject} {'down' if all(event['problem'] == 'offline' for event in down) else 'not working'}"
        )
    return f"{subject} {'back' if back else 'no longer watched'}"


def _names(events: list[HealthEvent]) -> str:
    names = ", ".join(_line(event["stream_name"] or event["stream"])[:40] for event in events[:_MOST_NAMES])
    return f"{names} and {len(events) - _MOST_NAMES} more" if len(events) > _MOST_NAMES else names
