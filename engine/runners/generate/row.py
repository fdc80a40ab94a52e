"""One branch in a batch of `generate`: how it samples, and when it ends."""

import random

import numpy as np
import torch
from torch import Tensor

from engine.constraints.accepting import accept
from engine.constraints.base import OVERFLOW, Constraint, SampleOutput
from engine.constraints.masks import mask_of
from engine.constraints.yes_no import YesNoConstraint
from engine.events import Cause, Finish
from engine.execution.sampling import draw
from engine.request import Choice, Json, YesNo
from engine.runners.answers import Answer
from engine.runners.generate.loading import ChatModel
from engine.runners.generate.prompts import Conversation


class Row:
    """Chooses one answer's tokens by the engine's own rules."""

    def __init__(self, answer: Answer, turns: Conversation, model: ChatModel) -> None:
        branch = answer.branch
        self.answer, self.turns = answer, turns
        self.pictures = sum(not isinstance(part, str) for turn in turns for part in turn.parts)
        self.max_tokens = 1 if isinstance(branch.constraint, YesNo | Choice) else branch.max_tokens
        self.output: list[int] = []
        self.rng = random.Random(branch.seed) if branch.temperature else None
        self._model = model
        self.end_tokens = frozenset() if branch.ignore_eos and not branch.constraint else model.end_tokens
        self.to_text = model.vocabulary.text_stream()
        self.constraint: Constraint | None = None

    def fits_with(self, other: "Row") -> bool:
        """Returns whether two rows may share a batch.

        An ended row is computed until its batch ends, so answers of one token keep to themselves. Some
        processors take no batch in which only some rows have pictures. A choice has its own passes.
        """
        has_choice = any(isinstance(row.answer.branch.constraint, Choice) for row in (self, other))
        is_alike = (self.max_tokens == 1, not self.pictures) == (other.max_tokens == 1, not other.pictures)
        return is_alike and not has_choice

    def prepare(self, prompt_tokens: int) -> None:
        """Fits the answer into the context, and makes its constraint. Raises ValueError."""
        branch, context = self.answer.branch, self._model.context
        self.answer.prompt_tokens = prompt_tokens
        if context and branch.fit_context:
            self.max_tokens = max(min(self.max_tokens, context - prompt_tokens), 1)
        if context and prompt_tokens + self.max_tokens > context:
            raise ValueError(
                f"the prompt's {prompt_tokens:,} tokens and the answer's {self.max_tokens:,} "
                f"do not fit in the model's context of {context:,}"
            )
        if isinstance(branch.constraint, Json):
            self.constraint = self._model.grammars.constraint(branch.constraint.schema)
        elif isinstance(branch.constraint, YesNo):
            vocabulary = self._model.vocabulary
            if not (vocabulary.spellings("yes") and vocabulary.spellings("no")):
                raise ValueError("the model has no single tokens for yes and no; ask it as a choice")
            mask = mask_of(vocabulary.yes_and_no(), self._model.vocab)
            yes = sorted(set(vocabulary.spellings("yes")))
            self.constraint = YesNoConstraint(yes, mask, branch.constraint.measure)

    def advance(self, logits: Tensor) -> int:
        """Chooses the next token from logits [vocab], and ends the answer if due. Raises ValueError."""
        constraint, allowed = self.constraint, logits
        if not logits.max().isfinite():
            raise ValueError(OVERFLOW)
        if constraint:
            bits = np.unpackbits(constraint.mask(), count=len(logits), bitorder="little")
            allowed = logits.masked_fill(torch.from_numpy(bits == 0).to(logits.device), -torch.inf)
        token = self._sample(allowed)
        self.output.append(token)
        probed = mass = 0.0
        if constraint:
            total = allowed.logsumexp(0)
            probed = float(allowed[list(constraint.probes)].logsumexp(0) - total)
            mass = float(total - logits.logsumexp(0))
        if finish := accept(self, SampleOutput(token, probed, 0, 0, mass), self._write):
            self.end(finish)
        return token

    def end(self, finish: Finish, error: str | None = None, cause: Cause | None = None) -> None:
        findings = self.constraint.findings() if self.constraint else {}
        self.answer.end(finish, error=error, cause=cause, tokens=tuple(self.output), **findings)

    def _write(self, text: str) -> bool:
        self.answer.write(text)
        return self.answer.is_stopped

    def _sample(self, logits: Tensor) -> int:
        if self.rng is None:
            return int(logits.argmax())
        branch = self.answer.branch
        settings = logits.new_tensor([[branch.temperature], [branch.top_p], [self.rng.random()]])
        return int(draw(logits[None], *settings))
