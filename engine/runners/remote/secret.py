"""Keeps a server's key out of whatever that server sends back."""

import html
import json
import re
from urllib.parse import quote

_HIDDEN = "***"
_SHORTEST = 8  # a shorter key is a placeholder, such as "ollama", that an honest answer may contain


def secret_key(key: str | None) -> str:
    """Returns the key if answers must be searched for it, or else nothing."""
    return key if key and len(key) >= _SHORTEST else ""


def without_key(text: str, key: str | None) -> str:
    """Returns the text with the key hidden, also where it is escaped for JSON, HTML or a URL."""
    if not key:
        return text
    escaped = json.dumps(key)[1:-1]
    forms = {key, escaped, escaped.replace("/", "\\/"), html.escape(key), quote(key), quote(key, safe="")}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    return re.sub(pattern if len(key) >= _SHORTEST else rf"(?<!\w)(?:{pattern})(?!\w)", _HIDDEN, text)


class KeyFilter:
    """Hides the key in an answer that comes in pieces, by holding back what may be its start."""

    def __init__(self, key: str | None) -> None:
        self.held = ""
        self._key = secret_key(key)

    def push(self, text: str) -> str:
        """Takes more text, and returns the text that is now known to be safe."""
        if not self._key:
            return text
        text = (self.held + text).replace(self._key, _HIDDEN)
        starts = range(max(len(text) - len(self._key), 0), len(text) + 1)
        safe = next(start for start in starts if self._key.startswith(text[start:]))
        self.held = text[safe:]
        return text[:safe]
