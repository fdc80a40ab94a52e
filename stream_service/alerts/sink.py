"""Where an alert is recorded before it is announced."""

from typing import Protocol

from stream_service.clips.sink import ClipSink
from stream_service.events import AlertEvent, OpenAlert, PictureFields
from stream_service.storage.alerts import Links


class AlertSink(Protocol):
    """Records alerts. Its methods raise InputError, and as written here they record nothing."""

    retries: bool  # whether an alert that cannot be recorded waits until it can, or is dropped
    reads_source: bool  # its command reads a source itself, so its stream has one although it names none

    @property
    def clips(self) -> ClipSink | None:
        """Where alerts' clips go, or None if none are to be made."""

    def unended(self) -> list[OpenAlert]:
        """Returns the alerts that a former run left open. Some may be a `PendingAlert`."""
        return []

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        """Records an alert that awaits its verifier. `start` or `reject` follows."""
        return

    async def reject(self, alert: AlertEvent) -> None:
        """Records that a held alert is never to be announced."""
        return

    async def snapshot(self, alert_id: str) -> bytes | None:
        """Returns the image of an alert that a former run held."""
        return None

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        """Records an alert's start and its image. It gets a clip's link if `clips` expects one for it."""
        return {"snapshot": None, "picture": None, "clip": None}

    def expect_picture(self, alert_id: str) -> None:
        """Notes that an alert's picture is being chosen. `store_picture` follows."""
        return

    async def store_picture(
        self, alert: AlertEvent, fields: PictureFields | None, jpeg: bytes | None
    ) -> None:
        """Records a started alert's picture. Without `jpeg` it is the snapshot, and without `fields` too."""
        return

    async def complete(self, alert: AlertEvent) -> None:
        """Records that a started alert is ready to be announced, with its description if it has one."""
        return

    async def end(self, alert: AlertEvent) -> None:
        """Records an alert's end."""
        return

    def note_gap(self, alert_id: str, since: str | None) -> None:
        """Notes that a started alert is in a gap since this time, or with None that it is in none."""
        return


class NoSink(AlertSink):
    """Records nothing. It is for a node without rules, whose command should not wait for a database."""

    retries = reads_source = False
    clips = None
