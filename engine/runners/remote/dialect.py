"""Learns which parts of OpenAI's API a server takes, and whether its model thinks."""

import json
import re
from typing import Any

from engine.runners.remote.client import StatusError
from engine.runners.remote.reply import Reply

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
    "max_tokens": ("max_(completion_|output_)?tokens", "its own limit applies"),
}
_RENAMED = "max_completion_tokens"  # OpenAI's newer models take only this name, and Ollama only the older
# The values that are tried before a field is left out.
_FEWER_LOGPROBS, _FEWEST_LOGPROBS = "fewer logprobs", 5  # the most that Azure and some others give
_MORE_TOKENS, _LEAST_TOKENS = "more tokens", 16  # the lowest limit that OpenAI's newer models take


class Dialect:
    """What is known of one server and its model. A refusal is remembered with the value that was refused."""

    def __init__(self) -> None:
        self.thinks = False
        # Whether the opening tag is in the prompt, so that thinking looks like an answer until it ends.
        self.starts_in_thinking: bool | None = None  # None until a reply has shown it
        self.sentences: dict[str, str] = {}  # one for each thing that was learned
        self._refused: set[tuple[str, str]] = set()

    def forget(self) -> None:
        """Starts afresh, since a server that comes back may be another one."""
        self._refused.clear()
        self.starts_in_thinking = None

    def adapt(self, body: dict[str, Any], changes: list[str]) -> dict[str, Any]:
        """Returns the body as the server takes it. `changes` are those that this call is trying."""
        adapted = dict(body)
        made = {*changes, *(name for name, value in self._refused if not value)}
        for name in _OPTIONAL.keys() & body.keys():
            if name in changes or (name, json.dumps(body[name])) in self._refused:
                del adapted[name]
        if "logprobs" not in adapted:
            adapted.pop("top_logprobs", None)
        elif _FEWER_LOGPROBS in made:
            adapted["top_logprobs"] = _FEWEST_LOGPROBS
        if "max_tokens" in adapted:
            most = adapted.pop("max_tokens") + THINKING_TOKENS * self.thinks
            name = _RENAMED if _RENAMED in made else "max_tokens"
            adapted[name] = max(most, _LEAST_TOKENS) if _MORE_TOKENS in made else most
        return adapted

    def change_for(self, sent: dict[str, Any], error: StatusError) -> str | None:
        """Returns the change that may cure a refusal: a field's other name or value, or leaving it out."""
        if error.status not in _REFUSALS:
            return None
        if "max_tokens" in sent and re.search(f"[Uu]se .?{_RENAMED}", error.details):
            return _RENAMED
        names = {"max_tokens" if name == _RENAMED else name for name in sent}
        named = (name for name, (words, _) in _OPTIONAL.items() if re.search(words, error.details, re.I))
        name = next((name for name in named if name in names), None)
        names_limit = re.search(r"top.?logprobs|\d", error.details, re.I)
        if name == "logprobs" and names_limit and sent["top_logprobs"] > _FEWEST_LOGPROBS:
            return _FEWER_LOGPROBS
        if name == "max_tokens" and sent[_RENAMED if _RENAMED in sent else name] < _LEAST_TOKENS:
            return _MORE_TOKENS
        return name

    def remember(self, body: dict[str, Any], changes: list[str]) -> None:
        """Keeps the changes with which a call has succeeded."""
        if len(self._refused) > _MOST_REMEMBERED:
            self._refused.clear()
        for name in changes:
            self._refused.add((name, json.dumps(body[name]) if name in _OPTIONAL else ""))
            if name in _OPTIONAL:
                self.sentences[name] = f"The model's server has refused `{name}`, so {_OPTIONAL[name][1]}."

    def note_thinking(self, sent: dict[str, Any], reply: Reply) -> None:
        """Learns from a reply whether the model thinks, and how that shows."""
        has_thought, content = reply.has_thought or reply.ran_out_thinking, reply.content
        if content.is_closed:
            self.starts_in_thinking = not content.is_opened
        # A reply that was cut off may be all thinking, and a schema may have kept the model from it.
        elif has_thought or (reply.finish != "length" and "response_format" not in sent):
            self.starts_in_thinking = bool(self.starts_in_thinking)
        if has_thought:
            self.thinks = True
            self.sentences["thinks"] = (
                f"The remote model thinks first, so each call may take {THINKING_TOKENS:,} more tokens."
            )
