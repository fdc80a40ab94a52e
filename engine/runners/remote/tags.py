"""Separates a model's answer from the thinking and the tags that it writes around it."""

import re

_THINKING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
}
_MARKS = {"<answer>": "</answer>", "<|begin_of_box|>": "<|end_of_box|>"}  # around the answer itself
_TAGS = [tag for pair in (_THINKING | _MARKS).items() for tag in pair]
_TAG = re.compile(f"({'|'.join(map(re.escape, _TAGS))})")
_TAG_STARTS = {tag[:length] for tag in _TAGS for length in range(len(tag))}
_LONGEST = max(map(len, _TAGS))


class TaggedText:
    """The content of a reply so far. A tag may be split among chunks."""

    def __init__(self) -> None:
        self.pieces: list[str] = []  # of the answer, each of at least one token
        self.marked = ""  # the last part of the answer that stood between marks
        self.is_opened = self.is_closed = False  # whether each tag of the thinking has come
        self._mark_at = 0
        self._is_wrapped = False  # the answer began with <answer>
        self._held = ""  # the end of the content, while it may be the start of a tag

    def push(self, content: str, *, is_last: bool) -> None:
        *parts, rest = _TAG.split(self._held + content)
        for text, tag in zip(parts[::2], parts[1::2], strict=True):
            self._add_text(text)
            self._add_tag(tag)
        starts = range(max(len(rest) - _LONGEST, 0), len(rest) + 1)
        safe = len(rest) if is_last else next(start for start in starts if rest[start:] in _TAG_STARTS)
        self._add_text(rest[:safe])
        self._held = rest[safe:]

    def _add_text(self, text: str) -> None:
        if (self.is_closed or not self.is_opened) and (text := text if self.pieces else text.lstrip()):
            self.pieces.append(text)

    def _add_tag(self, tag: str) -> None:
        if tag in _THINKING and not (self.pieces or self.is_closed):
            self.is_opened = True
        elif tag in _THINKING.values() and not self.is_closed:  # the prompt may have had the opening tag
            self.is_closed, self.pieces, self.marked = True, [], ""
        elif tag in _MARKS:
            self._is_wrapped |= tag == "<answer>" and not self.pieces
            self._add_mark(tag)
            self._mark_at = len(self.pieces)
        elif tag in _MARKS.values():
            self.marked = "".join(self.pieces[self._mark_at :]).strip()
            self._add_mark(tag)
        else:
            self._add_text(tag)

    def _add_mark(self, tag: str) -> None:
        """Drops a mark, but for an <answer> within the text, which the prompt may have asked for."""
        if tag.endswith("answer>") and not self._is_wrapped:
            self._add_text(tag)
