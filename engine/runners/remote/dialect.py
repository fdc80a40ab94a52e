"""Learns which parts of OpenAI's API a server takes, from the calls that it refuses."""

import json
import re
from typing import Any

from engine.runners.remote.client import StatusError

THINKING_TOKENS = 4096  # added to each answer's limit, for a model that thinks first
_REFUSALS = (400, 403, 422, 500, 501)  # the statuses with which servers refuse a field
_MOST_REMEMBERED = 256

# The fields that a call can do without: the words by which an error names each, and what is then lost.
_OPTIONAL = {
    "logprobs": ("logprob|log prob", "its answers have no probability"),
    "response_format": ("response_format|schema|grammar|structured", "its JSON is only checked"),
    "stream_options": ("stream_options|include_usage", "its tokens are counted roughly"),
    "temperature": ("temperature", "its own default applies"),
    "top_p": ("top_p", "its own default applies"),
    "seed": ("seed", "its sampled answers do not repeat"),
    "max_tokens": ("max_tokens|max_completion_tokens", "its own limit applies"),
}
_RENAMED = "max_completion_tokens"  # OpenAI's newer models take only this name, and Ollama only the older


class Dialect:
    """What is known of one server and its model. A refusal is remembered with the value that was refused."""

    def __init__(self) -> None:
        self.thinks = False
        self.sentences: dict[str, str] = {}  # one for each thing that was learned
        self._refused: set[tuple[str, str]] = set()

    def forget(self) -> None:
        """Starts afresh, since a server that comes back may be another one."""
        self._refused.clear()

    def adapt(self, body: dict[str, Any], changes: list[str]) -> dict[str, Any]:
        """Returns the body as the server takes it. `changes` are those that this call is trying."""
        adapted = dict(body)
        for name in _OPTIONAL.keys() & body.keys():
            if name in changes or (name, json.dumps(body[name])) in self._refused:
                del adapted[name]
        if "logprobs" not in adapted:
            adapted.pop("top_logprobs", None)
        if "max_tokens" in adapted:
            name = _RENAMED if _RENAMED in changes or (_RENAMED, "") in self._refused else "max_tokens"
            adapted[name] = adapted.pop("max_tokens") + THINKING_TOKENS * self.thinks
        return adapted

    def change_for(self, sent: dict[str, Any], error: StatusError) -> str | None:
        """Returns the change that may cure a refusal: a field to leave out, or the newer name of one."""
        if error.status not in _REFUSALS:
            return None
        if "max_tokens" in sent and re.search(f"[Uu]se .?{_RENAMED}", error.details):
            return _RENAMED
        names = {"max_tokens" if name == _RENAMED else name for name in sent}
        named = (name for name, (words, _) in _OPTIONAL.items() if re.search(words, error.details, re.I))
        return next((name for name in named if name in names), None)

    def remember(self, body: dict[str, Any], changes: list[str]) -> None:
        """Keeps the changes with which a call has succeeded."""
        if len(self._refused) > _MOST_REMEMBERED:
            self._refused.clear()
        for name in changes:
            self._refused.add((name, "" if name == _RENAMED else json.dumps(body[name])))
            if name != _RENAMED:
                self.sentences[name] = f"The model's server has refused `{name}`, so {_OPTIONAL[name][1]}."

    def note_thinking(self) -> None:
        self.thinks = True
        self.sentences["thinks"] = (
            f"The remote model thinks first, so each call may take {THINKING_TOKENS:,} more tokens."
        )
