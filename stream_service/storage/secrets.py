"""The table `secrets`: the key that signs links and ETags, and the MQTT prefix that the service moved to."""

import hmac
import secrets

from stream_service.storage.sqlite_file import SqliteFile


class Secrets:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        stored = dict(file.execute("SELECT name, value FROM secrets"))
        self.mqtt_prefix: str | None = stored.get("mqtt_prefix")
        self._key: bytes = stored.get("links") or secrets.token_bytes()
        if not stored.get("links"):
            self._put("links", self._key)

    def sign(self, text: str) -> str:
        """Returns 32 hexadecimal digits that only this data folder gives for the text."""
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()[:32]

    def keep_mqtt_prefix(self, prefix: str) -> None:
        self._put("mqtt_prefix", prefix)
        self.mqtt_prefix = prefix

    def _put(self, name: str, value: str | bytes) -> None:
        self._file.commit(("INSERT OR REPLACE INTO secrets VALUES (?, ?)", name, value))
