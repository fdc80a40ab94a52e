"""A model in this engine beside transformers' own code for it, on the same weights and pictures."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText
from transformers.utils import logging

from engine.config import EngineConfig, LoadError
from engine.errors import cause
from engine.events import Result
from engine.request import Boxes, Branch, Pixels, Points, Request, YesNo
from engine.runners.engine import Engine
from engine.runners.generate.processor import load_processor

_MAX_TOKENS, _MAX_OBJECTS = 24, 3
# By dtype: how far under transformers' best logit a token may be, and how far off a probability.
_TOLERANCES = {"float32": (0.01, 0.002), "float16": (0.25, 0.03), "bfloat16": (0.5, 0.08)}


class Comparison(NamedTuple):
    picture: str
    task: str
    answer: str  # the engine's
    difference: str | None


class Reference:
    """transformers' processor and model, which see nothing of the engine's but its settings and answers."""

    def __init__(self, folder: Any, options: Mapping[str, Any], device: str, dtype: str) -> None:
        logging.disable_progress_bar()
        try:
            self._processor = load_processor(folder)
            self._model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device)
        except Exception as error:  # it is not our code
            raise LoadError(f"transformers cannot load the model: {cause(error)}") from error
        self._options, (self._tie, self._margin) = options, _TOLERANCES[dtype]

    def difference(
        self, pixels: Pixels, question: str, result: Result, yes: list[int], yes_or_no: list[int]
    ) -> str | None:
        """Returns how transformers' answer differs from this one, if it does by more than rounding."""
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        text = self._processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        inputs = self._processor(
            text=[text], images=[[Image.fromarray(pixels)]], return_tensors="pt", **self._options
        )
        if (length := inputs["input_ids"].shape[1]) != result.prompt_tokens:
            return f"transformers' prompt has {length} tokens, and the engine's {result.prompt_tokens}"
        logits = self._logits_along(inputs, result.tokens[:-1])
        if result.probability is not None:
            theirs = float((logits[0, yes].logsumexp(0) - logits[0, yes_or_no].logsumexp(0)).exp())
            return (
                None
                if abs(theirs - result.probability) <= self._margin
                else f"transformers gives {theirs:.3f}"
            )
        for number, (token, scores) in enumerate(zip(result.tokens, logits, strict=True), 1):
            if not scores.max() - scores[token] <= self._tie:
                ours, best = (self._processor.tokenizer.decode([n]) for n in (token, int(scores.argmax())))
                return f"transformers' token {number} is {best!r}, and not {ours!r}"
        return None

    @torch.inference_mode()
    def _logits_along(self, inputs: Any, answer: tuple[int, ...]) -> Tensor:
        """Returns the logits after the prompt and after each of the answer's tokens: [1 + tokens, vocab]

        It follows the engine's answer, so that one near tie does not make all that comes after it differ.
        """
        for name, more in [("input_ids", answer), ("attention_mask", 1), ("mm_token_type_ids", 0)]:
            if name in inputs:
                tail = torch.tensor(more, dtype=inputs[name].dtype).expand(1, len(answer))
                inputs[name] = torch.cat([inputs[name], tail], 1)
        inputs = inputs.to(self._model.device, dtype=self._model.dtype)
        logits: Tensor = self._model(**inputs, logits_to_keep=1 + len(answer)).logits[0].float()
        return logits


def compare(config: EngineConfig, pictures: Mapping[str, Pixels], name: str) -> Iterator[Comparison]:
    """Yields the engine's answer to each task, with any difference. The two models are loaded in turn."""
    if config.random_weights:
        raise LoadError("a comparison needs the model's own weights, not random ones")
    engine = Engine(replace(config, exact=True))
    loaded, info = engine._loaded, engine.info
    if (options := loaded.processor_options) is None:
        raise LoadError(f"transformers has no code for {config.model}; for a Moondream, use check-moondream")
    asked = {
        "caption": Branch("Describe this image in one sentence.", max_tokens=_MAX_TOKENS),
        "yes_no": Branch(f"Is there a {name} in this image? Answer yes or no.", constraint=YesNo()),
    }
    questions = [branch.prompt for branch in asked.values()]
    if loaded.region_format:
        for task, kind in [("detect", Boxes), ("point", Points)]:
            asked[task] = Branch(name, constraint=kind(max_objects=_MAX_OBJECTS))
            questions.append(loaded.region_format.question(name, boxes=kind is Boxes))
    answers = {label: engine.generate(Request([pictures[label]], [*asked.values()])) for label in pictures}
    folder, yes, yes_or_no = loaded.folder, loaded.vocabulary.spellings("yes"), [*loaded.model.shortlist]
    del engine, loaded
    gc.collect()
    reference = Reference(folder, options, info.device, info.dtype)
    for label, results in answers.items():
        for task, question, result in zip(asked, questions, results, strict=True):
            if result.error:
                yield Comparison(label, task, "nothing", f"the engine failed: {result.error}")
            else:
                difference = reference.difference(pictures[label], question, result, yes, yes_or_no)
                yield Comparison(label, task, _shown(result), difference)


def _shown(result: Result) -> str:
    if result.probability is not None:
        return f"yes with {result.probability:.3f}"
    places = [[round(value, 3) for value in place[:4]] for place in result.boxes or result.points]
    return repr(result.text or places)
