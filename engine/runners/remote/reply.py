"""Collects a chat completion, whole or in chunks, and parts its answer from its thinking."""

from typing import Any, NamedTuple

from engine.runners.remote.client import UnreadableError

_OPEN, _CLOSE = "<think>", "</think>"
_MOST_TOKENS = 1 << 20  # that a server's count is believed up to


class Position(NamedTuple):
    """One token of a reply, and the log probabilities of the likeliest tokens in its place."""

    token: str
    likeliest: list[tuple[str, float]]


class Reply:
    """What a server has sent so far."""

    def __init__(self) -> None:
        self.text = ""  # without thinking, or space at its start
        self.finish: str | None = None
        self.has_thought = False
        self.pieces = 0  # of the text, each of at least one token
        self.prompt_tokens = self.completion_tokens = 0
        self.positions: list[Position] = []  # those of the thinking too, from some servers
        self._has_content = False
        self._start: str | None = ""  # the content, until it is known where the answer starts

    @property
    def ran_out_thinking(self) -> bool:
        """Whether thinking has used up the tokens. OpenAI's is hidden, and leaves only an empty reply."""
        return self.finish == "length" and (self.has_thought or not self._has_content)

    def add(self, chunk: dict[str, Any]) -> str:
        """Takes a chunk or a whole completion, and returns the answer's new text. Raises UnreadableError."""
        try:
            return self._add(chunk)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise UnreadableError("the reply of the model's server is not a chat completion") from None

    def _add(self, chunk: dict[str, Any]) -> str:
        if usage := chunk.get("usage"):
            counts = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
            self.prompt_tokens, self.completion_tokens = (min(max(n, 0), _MOST_TOKENS) for n in counts)
            self.has_thought |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        if not chunk.get("choices"):
            return ""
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
        text = self._past_thinking(content.encode(errors="replace").decode())
        text = text if self.text else text.lstrip()
        self.text += text
        self.pieces += bool(text)
        return text

    def _past_thinking(self, content: str) -> str:
        if self._start is None:
            return content
        self._start = start = (self._start + content).lstrip()
        if _CLOSE in start:  # the opening tag may have been part of the prompt
            self.has_thought, start = True, start.partition(_CLOSE)[2]
        elif start.startswith(_OPEN):
            self.has_thought = True
            return ""
        elif _OPEN.startswith(start) and not self.finish:
            return ""
        self._start = None
        return start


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
