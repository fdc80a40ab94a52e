"""Where finished clips go."""

from typing import Protocol

from stream_service.events import AlertEvent


class ClipSink(Protocol):
    closing_s: float  # how long a node that is stopping goes on with its unfinished clips

    def expect(self, alert_id: str, within_s: float) -> None:
        """Notes that this alert's clip is being made. `store` follows within that time."""

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        """Stores an alert's clip, or with None notes that there will be none. Raises InputError."""
