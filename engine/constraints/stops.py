"""Ends an answer's text before a stop string, which may span tokens."""

from collections.abc import Sequence


class StopStrings:
    """Watches an answer's text for stop strings, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.found = False
        self.held = ""  # the end of the text, while it may be the start of a stop string
        self._stops = stops
        self._longest = max(map(len, stops))

    def push(self, text: str) -> str:
        """Takes more text, and returns the text that is now known to be part of the answer."""
        text = self.held + text
        if hits := [text.index(stop) for stop in self._stops if stop in text]:
            self.found, self.held = True, ""
            return text[: min(hits)]
        starts = range(max(len(text) - self._longest, 0), len(text) + 1)
        safe = next(start for start in starts if any(stop.startswith(text[start:]) for stop in self._stops))
        self.held = text[safe:]
        return text[:safe]
