"""Where `watch` keeps its alerts: the service's own store, in a temporary folder."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from stream_service.alerts.senders import senders
from stream_service.errors import InputError
from stream_service.events import AlertEvent, PictureFields
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore, Links
from stream_service.storage.database import Database
from stream_service.tasks import Tasks, wait_at_most

log = logging.getLogger(__name__)

PATIENCE_S = 30.0  # at the end, for any receiver to accept one more event
_PARTING_S = 5.0  # after an interruption, for the messages that were waiting for their pictures


class SavedFiles:
    """The folder of `--snapshots`. It is also the `ClipSink`."""

    closing_s = 300.0

    def __init__(self, folder: Path) -> None:
        self.expected: set[str] = set()  # alerts whose clips are being made
        self._folder = folder

    def path(self, alert: AlertEvent, suffix: str) -> Path:
        return self._folder / f"{alert['query']}-{alert['frame']}-{alert['id']}{suffix}"

    def picture_path(self, alert: AlertEvent) -> Path:
        return self._folder / "pictures" / self.path(alert, ".jpg").name

    def expect(self, alert_id: str, within_s: float) -> None:
        self.expected.add(alert_id)

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        self.expected.discard(alert["id"])
        if mp4:
            await asyncio.to_thread(_write, self.path(alert, ".mp4"), mp4)


class WatchStore(AlertStore):
    """Gives the paths of saved files in place of links. On a recording, cooldowns count video time."""

    retries, reads_source = False, True

    def __init__(
        self, database: Database, settings: Settings, folder: Path | None, name: str, *, is_recording: bool
    ) -> None:
        database.execute("PRAGMA synchronous = OFF")  # nothing has to outlast the command
        database.alerts.counts_video_time = is_recording
        self._settings, self._name = settings.model_copy(update={"mqtt": None, "public_url": None}), name
        super().__init__(database, self._settings, "")
        self.clips = self._saved = SavedFiles(folder) if folder else None  # type: ignore[assignment]
        self._has_sent = asyncio.Event()

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Sends while the block runs. After a block that ends well, it goes on while events get accepted."""
        tasks = Tasks()
        for job in (self.keep_within_limits(), *senders(self._settings, self)):
            tasks.start(job)
        try:
            yield
        except BaseException:
            if self._choosing:
                await wait_at_most(_PARTING_S, self._send_the_rest())
            raise
        else:
            await self._send_the_rest()
        finally:
            await tasks.cancel()
            if unsent := await self._count_unsent():
                log.warning("%d events for webhooks or notified services were not sent", unsent)

    async def _send_the_rest(self) -> None:
        with suppress(TimeoutError):
            while await self._count_unsent():
                async with asyncio.timeout(PATIENCE_S):
                    await self._has_sent.wait()
                self._has_sent.clear()

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        if self._saved and jpeg:
            for file in (self._saved.path(alert, ".jpg"), self._saved.picture_path(alert)):
                await asyncio.to_thread(_write, file, jpeg)
        return await super().start(alert, jpeg, cooldown_s)

    async def store_picture(
        self, alert: AlertEvent, fields: PictureFields | None, jpeg: bytes | None
    ) -> None:
        """The picture replaces the copy of the snapshot that has stood in for it."""
        await super().store_picture(alert, fields, jpeg)
        if self._saved and jpeg:
            await asyncio.to_thread(_write, self._saved.picture_path(alert), jpeg)

    async def discard_unsent(self, *numbers: int) -> None:
        await super().discard_unsent(*numbers)
        self._has_sent.set()

    async def stream_name(self, stream_id: str) -> str:
        return self._name

    def linked(self, stored: AlertEvent) -> AlertEvent:
        return stored

    def _unlinked(self, alert: AlertEvent) -> AlertEvent:
        return alert

    def _links(self, alert: AlertEvent, has_image: bool) -> Links:
        saved = self._saved
        return {
            "snapshot": str(saved.path(alert, ".jpg")) if saved and has_image else None,
            "picture": str(saved.picture_path(alert)) if saved and has_image else None,
            "clip": str(saved.path(alert, ".mp4")) if saved and alert["id"] in saved.expected else None,
        }

    async def _count_unsent(self) -> int:
        return sum((await self.database.read(self.database.outbox.counts)).values())


def _write(file: Path, data: bytes) -> None:
    part = file.with_suffix(".part")
    try:
        file.parent.mkdir(exist_ok=True)
        part.write_bytes(data)
        part.replace(file)
    except OSError as error:
        part.unlink(missing_ok=True)
        raise InputError("storage_failed", f"cannot write {file}: {error.strerror}") from None
