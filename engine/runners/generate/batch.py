"""Runs a batch of rows to its end through `generate`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from engine.constraints.choices import pick
from engine.errors import cause
from engine.events import Cause, Usage
from engine.request import Choice
from engine.runners.generate.choices import score_choices
from engine.runners.generate.loading import ChatModel
from engine.runners.generate.row import Row


class Batch:
    """Rows that are prefilled and decoded together. `on_step` gets what each step used."""

    def __init__(self, loaded: ChatModel, rows: Sequence[Row], on_step: Callable[[Usage], None]) -> None:
        self._loaded, self._on_step = loaded, on_step
        self._rows = [row for row in rows if not row.answer.is_ended]
        self._pictures = sum(row.pictures for row in self._rows)  # that no step has reported yet
        self._stepped_at = time.perf_counter()

    def run(self) -> None:
        """Ends every row. One that cannot be answered fails alone. Only a broken device raises."""
        if not self._rows:
            return
        try:
            with torch.inference_mode():
                self._answer()
        except torch.AcceleratorError:
            raise
        except Exception as error:  # a template, a processor or the memory refuses one of the rows
            is_refused = type(error) is ValueError
            why = str(error) if is_refused else cause(error)
            for row in self._rows:
                if len(self._rows) == 1 or row.output:
                    row.end("error", why[:500], Cause.REQUEST if is_refused else Cause.MODEL)
        for row in self._rows:  # out here, the failed attempt's tensors have been freed
            Batch(self._loaded, [row], self._on_step).run()

    def _answer(self) -> None:
        model, rows = self._loaded.model, self._rows
        for row in rows:
            row.answer.start()
        inputs = self._loaded.prompts.inputs([row.turns for row in rows])
        for row, length in zip(rows, inputs["attention_mask"].sum(1).tolist(), strict=True):
            row.prepare(length)
        inputs = inputs.to(device=model.device, dtype=model.dtype)
        if isinstance(constraint := rows[0].answer.branch.constraint, Choice):
            return self._choose(rows[0], inputs, constraint)
        model.generate(
            **inputs,
            max_new_tokens=max(row.max_tokens for row in rows),
            logits_processor=LogitsProcessorList([self._force_tokens]),
            stopping_criteria=StoppingCriteriaList([self._have_ended]),
        )
        for row in rows:
            row.end("error", "generate ended before the answer did", Cause.MODEL)
        return None

    def _choose(self, row: Row, inputs: Any, choice: Choice) -> None:
        answer = row.answer
        for scorer in score_choices(self._loaded, inputs, choice.choices):
            self._count_step()
            if answer.is_ended:
                return
            if scorer.complete:
                shares = scorer.probabilities()
                answer.write(chosen := pick(shares, answer.branch.temperature, answer.branch.top_p, row.rng))
                answer.end("stop", probability=shares[chosen], probabilities=shares)

    def _force_tokens(self, _: Tensor, logits: Tensor) -> Tensor:
        """Has each row choose its token, and returns logits [rows, vocab] that allow no other."""
        float(logits[0, 0])  # waits for the device, so that the step's time is known
        self._count_step()
        forced = torch.full_like(logits, -torch.inf)
        for index, row in enumerate(self._rows):
            token = min(self._loaded.end_tokens)
            try:
                token = token if row.answer.is_ended else row.advance(logits[index])
            except ValueError as error:
                row.end("error", str(error), Cause.REQUEST)
            forced[index, token] = 0
        return forced

    def _have_ended(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        return torch.tensor([row.answer.is_ended for row in self._rows], device=tokens.device)

    def _count_step(self) -> None:
        now, running = time.perf_counter(), [row.answer for row in self._rows if not row.answer.is_ended]
        seconds, rows = now - self._stepped_at, len(self._rows)
        for answer in running:
            answer.device_s += seconds / len(running)
        self._on_step(Usage(rows=rows, zombies=rows - len(running), pictures=self._pictures, seconds=seconds))
        self._stepped_at, self._pictures = now, 0
