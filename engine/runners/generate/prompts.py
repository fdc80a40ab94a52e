"""Turns conversations into a model's inputs, through its own chat template and processor."""

import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from engine.config import LoadError
from engine.runners.turns import Turn
from engine.vision.tiling import NoTiling

Conversation = Sequence[Turn[Image.Image]]

# The settings with which image processors cut a picture into tiles, and their values for one tile.
_ONE_TILE = {
    "do_image_splitting": False,
    "crop_to_patches": False,
    "do_pan_and_scan": False,
    "split_image": False,
    "max_patches": 1,
}
_LONGEST_EDGE = 2048  # of a picture that the processor gets
_ONE_TILE_EDGE = 768  # the same, for a model that spends more tokens on a larger picture
_MARK = "MARK"  # stands for an answer while the template is studied


class ChatPrompts:
    """A model's prompt format. A caller's text never becomes a control token."""

    def __init__(self, processor: Any, *, tiles: bool) -> None:
        self._processor, tokenizer = processor, processor.tokenizer
        processor.chat_template = processor.chat_template or tokenizer.chat_template
        if not processor.chat_template:
            raise LoadError("it has no chat template; use the model's instruction-tuned version")
        tokenizer.padding_side = "left"
        first_added = next((token.content for token in tokenizer.added_tokens_decoder.values()), None)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or first_added  # it is masked
        controls = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        controls.update(getattr(processor, "all_special_multimodal_tokens", ()))
        self._control = re.compile(f"(?={'|'.join(map(re.escape, controls))})(.)")
        self._options = (
            {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        )
        known = {name: value for name, value in _ONE_TILE.items() if hasattr(processor.image_processor, name)}
        self._picture_options = {} if tiles else known
        grows = self._tokens_with(_ONE_TILE_EDGE * 3 // 2) > self._tokens_with(_ONE_TILE_EDGE)
        self.tiling = NoTiling(_ONE_TILE_EDGE if grows and not tiles else _LONGEST_EDGE)
        self.answer_start = self._answer_start()  # what comes before an answer's first word

    def inputs(self, conversations: Sequence[Conversation]) -> Any:
        """Returns the arguments of `generate`, padded on the left. It may raise anything."""
        texts = list(map(self._render, conversations))
        pictures = [
            [part for turn in turns for part in turn.parts if not isinstance(part, str)]
            for turns in conversations
        ]
        start = self._processor.tokenizer.bos_token
        return self._processor(
            text=texts,
            images=pictures if any(pictures) else None,
            padding=True,
            return_tensors="pt",
            add_special_tokens=not (start and texts[0].startswith(start)),
            **self._picture_options,
        )

    def _render(self, turns: Conversation, *, is_open: bool = True) -> str:
        messages = [{"role": turn.role, "content": list(map(self._content, turn.parts))} for turn in turns]
        text: str = self._processor.apply_chat_template(
            messages, add_generation_prompt=is_open, tokenize=False, **self._options
        )
        # Some templates open a thought, where the first token must be the answer's.
        return text + "\n</think>\n\n" if text.rstrip().endswith("<think>") else text

    def _content(self, part: str | Image.Image) -> dict[str, str]:
        if not isinstance(part, str):
            return {"type": "image"}
        # A space breaks a control token, whichever way the processor tokenizes: "<image>" is "< image>".
        return {"type": "text", "text": self._control.sub(r"\1 ", part)}

    def _tokens_with(self, edge: int) -> int:
        """Returns the length of a prompt with one picture of this width."""
        picture = Image.new("RGB", (edge, edge * 9 // 16))
        return int(self.inputs([[Turn("user", (picture, "Hello"))]])["input_ids"].shape[1])

    def _answer_start(self) -> str:
        question: Turn[Image.Image] = Turn("user", ("Hello",))
        answered = self._render([question, Turn("assistant", (_MARK,))], is_open=False)
        return " " if f" {_MARK}" in answered and not self._render([question]).endswith(" ") else ""
