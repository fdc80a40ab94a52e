"""What a notification says."""

import io
import json
import re
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from PIL import Image

from stream_service.events import AlertEvent
from stream_service.overlays.drawing import draw_alert

_LONGEST_PART = 300  # some services take only 1,000 characters with an image
_MENTION = re.compile(r"(?<=@)(?=everyone|here|channel|all\b|room)|(?<=<)(?=[@!#])")


class Notification(NamedTuple):
    """A notification, in plain text."""

    title: str
    body: str
    jpeg: bytes | None
    plain_body: str | None = None  # in place of `body`, if the message goes without its image

    def without_image(self) -> "Notification":
        return Notification(self.title, self.plain_body or self.body, None)


def alert_message(
    alert: AlertEvent,
    stream_name: str,
    jpeg: bytes | None,
    zone: tzinfo | None = None,
    clip: str | None = None,
) -> Notification:
    """Returns the camera's name, the question with its answer, the description, the time and the link."""
    lines = [_finding(alert), _line(alert["description"] or "")]
    if alert.get("verified", True) is None:
        lines.append("Not verified: the second model gave no answer.")
    lines.append(_local_time(alert, zone))  # it may arrive long after, behind an outage
    lines.append(f"Clip: {clip}" if clip else "")
    return Notification(_line(stream_name), "\n".join(filter(None, lines)), jpeg)


def marked_picture(alert: AlertEvent, jpeg: bytes) -> bytes:
    """Returns the picture with the alert's objects marked, above its question and answer. It blocks."""
    try:
        with Image.open(io.BytesIO(jpeg)) as image:
            marked = draw_alert(image.convert("RGB"), _places(alert), _finding(alert).replace("\u200b", ""))
    except OSError:  # a damaged file must not hold back the message
        return jpeg
    marked.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()


def count_message(count: int, first: AlertEvent, last: AlertEvent, zone: tzinfo | None) -> Notification:
    """Returns the one message that stands for the older alerts of an outage."""
    if count == 1:
        what, when = "1 earlier alert", _local_time(first, zone)
    else:
        what, when = f"{count} earlier alerts", f"{_local_time(first, zone)} to {_local_time(last, zone)}"
    return Notification("vlmstream", f"{what} could not be sent in time, from {when}.", None)


def trial_message() -> Notification:
    """Returns a test, with an image, since a service may take text and refuse attachments."""
    Image.linear_gradient("L").save(buffer := io.BytesIO(), "JPEG")
    body = "This is a test. Alerts will arrive here, with their picture."
    return Notification(
        "vlmstream", body, buffer.getvalue(), "This is a test. Alerts will arrive here, as text."
    )


def _local_time(alert: AlertEvent, zone: tzinfo | None) -> str:
    return f"{datetime.fromisoformat(alert['time']).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _places(alert: AlertEvent) -> list[dict[str, Any]]:
    """Returns the boxes or points that an alert is about: in its picture, or else in its snapshot."""
    if "picture_boxes" in alert:
        return alert["picture_boxes"]
    if alert["kind"] in ("detect", "point"):
        return alert["value"] or []
    return [alert["object"]] if "object" in alert else []


def _finding(alert: AlertEvent) -> str:
    prompt, value = _line(alert["prompt"] or ""), alert["value"]
    if "direction" in alert:
        return f"{prompt}: crossed the line ({alert['direction']})"
    if "dwell_s" in alert:
        return f"{prompt}: has stayed for {alert['dwell_s']:g} s"
    if alert["kind"] in ("detect", "point"):
        return f"{prompt}: {len(_places(alert) or value or ())} found"
    if isinstance(value, bool):
        value = "Yes" if value else "No"
    answer = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{prompt} {_line(answer)}".strip()


def _line(text: str) -> str:
    """Returns text as one bounded line. A zero-width space keeps it from calling a whole chat room."""
    line = _MENTION.sub("\u200b", " ".join(text.encode(errors="replace").decode().split()))
    return line if len(line) <= _LONGEST_PART else f"{line[: _LONGEST_PART - 1]}\u2026"
