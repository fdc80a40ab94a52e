"""Collects a chat completion, whole or in chunks, and parts its answer from its thinking."""

from typing import Any, NamedTuple

from engine.runners.remote.client import UnreadableError
from engine.runners.remote.tags import TaggedText

_MOST_TOKENS = 1 << 20  # that a server's count is believed up to


class Position(NamedTuple):
    """One token of a reply, and the log probabilities of the likeliest tokens in its place."""

    token: str
    likeliest: list[tuple[str, float]]


class Reply:
    """What a server has sent so far."""

    def __init__(self) -> None:
        self.content = TaggedText()
        self.finish: str | None = None
        self.has_thought = False
        self.prompt_tokens = self.completion_tokens = 0
        self.positions: list[Position] = []  # those of the thinking too, from some servers
        self._has_content = False

    @property
    def text(self) -> str:
        """The answer, without thinking, tags, or space at its start."""
        return "".join(self.content.pieces)

    @property
    def ran_out_thinking(self) -> bool:
        """Whether thinking has used up the tokens. OpenAI's is hidden, and leaves only an empty reply."""
        return self.finish == "length" and (self.has_thought or not self._has_content)

    def add(self, chunk: dict[str, Any]) -> None:
        """Takes a chunk or a whole completion. Raises UnreadableError."""
        try:
            self._add(chunk)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise UnreadableError("the reply of the model's server is not a chat completion") from None

    def _add(self, chunk: dict[str, Any]) -> None:
        if usage := chunk.get("usage"):
            counts = (int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total"))
            self.prompt_tokens, self.completion_tokens, total = (min(max(n, 0), _MOST_TOKENS) for n in counts)
            self.has_thought |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
            # Gemini counts its thinking only in the total.
            self.has_thought |= 0 < self.prompt_tokens + self.completion_tokens < total
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        is_whole = "message" in choice and "delta" not in choice
        message = choice["message"] if is_whole else choice.get("delta") or {}
        self.finish = choice.get("finish_reason") or self.finish or ("stop" if is_whole else None)
        if message.get("refusal") or self.finish == "content_filter":
            raise UnreadableError("the model has refused to answer")
        self.has_thought |= bool(message.get("reasoning_content") or message.get("reasoning"))
        self.positions += _positions(choice.get("logprobs"))
        content = message.get("content") or ""
        if isinstance(content, list):
            self.has_thought |= any(part["type"] == "thinking" for part in content)
            content = "".join(part["text"] for part in content if part["type"] == "text")
        self._has_content |= bool(content)
        self.content.push(content.encode(errors="replace").decode(), is_last=bool(self.finish))
        self.has_thought |= self.content.is_opened or self.content.is_closed


def _positions(logprobs: Any) -> list[Position]:
    """Returns the positions in a choice's `logprobs`. Any other shape counts as none, and costs no answer."""
    try:
        return [
            Position(
                str(at["token"]), [(str(top["token"]), float(top["logprob"])) for top in at["top_logprobs"]]
            )
            for at in logprobs["content"]
        ]
    except (KeyError, TypeError, ValueError, OverflowError):
        return []
