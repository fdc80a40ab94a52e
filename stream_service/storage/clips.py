"""Stored clips, with their budget, for use on the event loop."""

import asyncio
from pathlib import Path

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.storage.database import Database

LONGEST_WAIT_S = 120.0  # of one request


class ClipStore:
    """The service's `ClipSink`. A clip is deleted with its alert, or earlier if room is short."""

    closing_s = 5.0

    def __init__(self, database: Database, budget_mb: float) -> None:
        self._database, self._files, self._most_bytes = database, database.alerts.clips, budget_mb * 1e6
        self._expected: dict[str, tuple[asyncio.Event, asyncio.TimerHandle]] = {}  # by alert
        database.write_later(
            database.alerts.prune_clips, self._most_bytes
        )  # the budget may have been lowered

    def has(self, alert_id: str) -> bool:
        """Returns whether an alert's clip is stored, or is being made."""
        return alert_id in self._expected or alert_id in self._files.sizes

    def expect(self, alert_id: str, within_s: float) -> None:
        timer = asyncio.get_running_loop().call_later(within_s, self.give_up, alert_id)
        self._expected[alert_id] = (asyncio.Event(), timer)

    def give_up(self, alert_id: str) -> None:
        """Stops waiting for an alert's clip."""
        if expected := self._expected.pop(alert_id, None):
            settled, timer = expected
            settled.set()
            timer.cancel()

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        try:
            if mp4 and len(mp4) > self._most_bytes:
                raise InputError("limit_exceeded", f"its {len(mp4) / 1e6:.1f} MB are more than clips_mb")
            if mp4:  # in another thread than the database's, so that no alert waits for the disk
                await asyncio.to_thread(self._files.write_part, alert["id"], mp4)
                await self._database.read(self._admit, alert["id"])
        except OSError as error:
            raise InputError("storage_failed", f"the data folder cannot be used: {error.strerror}") from None
        finally:
            self.give_up(alert["id"])

    async def wait_for(self, alert_id: str) -> Path:
        """Returns a clip's file once it is finished. Raises InputError."""
        if expected := self._expected.get(alert_id):
            try:
                async with asyncio.timeout(LONGEST_WAIT_S):
                    await expected[0].wait()
            except TimeoutError:
                raise InputError("not_ready", "the clip is still being made; try again") from None
        if alert_id not in self._files.sizes:
            raise no_such_clip()
        return self._files.path(alert_id)

    def _admit(self, alert_id: str) -> None:
        """Gives a written clip its name, unless its alert has been deleted meanwhile."""
        try:
            if self._database.alerts.has(alert_id):
                self._files.finish_part(alert_id)
                self._database.alerts.prune_clips(self._most_bytes)
        finally:
            self._files.part(alert_id).unlink(missing_ok=True)


def no_such_clip() -> InputError:
    message = (
        "there is no such clip: its alert is gone, its rule asks for none, newer clips took its room "
        "(clips_mb), or it could not be made (the log says why)"
    )
    return InputError("not_found", message)
