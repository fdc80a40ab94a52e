"""The tick: launch the next step, commit the last one, finalize the next."""

import logging
import time
from dataclasses import replace
from functools import partial
from typing import Any, cast

from engine.constraints.accepting import accept
from engine.constraints.base import SampleOutput, masks_along
from engine.constraints.choices import ChoiceScorer, pick
from engine.constraints.masks import Mask
from engine.devices.base import Device
from engine.events import Cause, Event, Finish, Token, Usage
from engine.execution.runner import ModelRunner
from engine.execution.slot import DecodeSlot
from engine.kernels import Kernels
from engine.loop.capacity import Capacity
from engine.loop.pacer import Pacer
from engine.loop.planner import Planner
from engine.loop.sequence import Sequence
from engine.loop.step import Step
from engine.models.base import Model

log = logging.getLogger(__name__)


class Pipeline:
    """The loop. With `overlap`, the device works on the next step while the host commits the last one."""

    def __init__(
        self,
        model: Model,
        kernels: Kernels,
        device: Device,
        capacity: Capacity,
        *,
        overlap: bool,
        target_ms: float,
        graphs: bool = True,
    ) -> None:
        self.overlap = overlap
        self.capacity, self.kernels = capacity, kernels
        self.planner = Planner(capacity, model.shape)
        self.pacer = Pacer(target_ms, capacity.step_images)
        self.runner = ModelRunner(model, kernels, device, capacity, graphs=graphs)
        self.slots = [DecodeSlot(device, capacity, model.shape) for _ in range(2)]
        self.pending: DecodeSlot | None = None
        self.open: dict[str, dict[int, Sequence]] = {}  # by request and branch, until the result is out
        self.events: list[Event] = []
        self.fault: str | None = None
        self._token_work = model.shape.prefill_work / model.shape.image_tokens  # in cold tiles
        self._last_commit = 0.0
        self._committed = Usage()
        device.synchronize()  # the weights and these buffers were written outside the compute stream

    @property
    def busy(self) -> bool:
        return bool(self.open or self.pending or self.events)

    @property
    def credits(self) -> int:
        """How many more requests are wanted. No owner's backlog or lead in device time lowers that."""
        planner, unanswered, decoding, is_ahead = self.planner, 0, False, False
        for branches in self.open.values():
            for sequence in branches.values():
                if sequence.output:
                    if planner.owners.is_ahead(sequence.owner):
                        is_ahead = True
                    else:
                        decoding = True
                    break
            else:
                unanswered += sequence.owner not in planner.backlogged
        contended = (is_ahead and not decoding) or planner.is_prefilling_backlog
        return self.pacer.credits(unanswered, decoding, contended)

    @property
    def usage(self) -> Usage:
        return self._committed._replace(kv_tokens=self.planner.pool.used_pages)

    def submit(self, sequence: Sequence) -> None:
        """Queues a sequence, or answers it at once from an unchanged scene. Raises ValueError."""
        if self.fault:
            raise ValueError(self.fault)
        if self._answer_again(sequence):
            return
        self.planner.add(sequence)
        self.open.setdefault(sequence.request, {})[sequence.branch] = sequence

    def _answer_again(self, sequence: Sequence) -> bool:
        """Gives the answer that an unchanged scene has had already, and returns whether there was one."""
        scene = sequence.prefix.scene
        if answer := scene and sequence.asked and scene.recall(sequence.asked):
            self._emit(sequence, answer.text)
            self.events.append(replace(answer, request=sequence.request, branch=sequence.branch))
        return bool(answer)

    def cancel(self, request: str, branch: int | None = None) -> None:
        for sequence in list(self.open.get(request, {}).values()):
            if branch in (None, sequence.branch):
                self._finish(sequence, "cancelled")

    def tick(self) -> list[Event]:
        self._committed = Usage()
        if not self.fault:
            try:
                self._advance()
            except BaseException as error:
                self._fail_all(error)
                if not isinstance(error, Exception):
                    raise
        events, self.events = self.events, []
        return events

    def _advance(self) -> None:
        self.runner.graphs.capture_next()  # one a tick at most, so that no answer waits for long
        slot = self._launch()  # the forward of step t+1 needs nothing that the host has yet to learn
        if self.pending:
            self._commit(self.pending)  # step t, while the device works on t+1
        if slot:
            self._finalize(slot)  # sampling t+1 needs masks, which need step t's tokens
        if self.pending and not self.overlap:
            self._commit(self.pending)

    def _launch(self) -> DecodeSlot | None:
        step = self.planner.plan(self.pacer.budget)
        if step is None:
            return None
        slot = next(slot for slot in self.slots if slot.step is None)
        slot.step = step
        self.runner.launch(slot, step)
        return slot

    def _finalize(self, slot: DecodeSlot) -> None:
        step = cast(Step, slot.step)
        masks: dict[int, Mask] = {}
        for index, (sequence, _, _, drafted) in enumerate(step.samples):
            if sequence.constraint and not (sequence.finalized or drafted):
                try:
                    mask = sequence.constraint.mask()
                    if not mask.any():
                        raise ValueError("the constraint allows no token")
                    masks[index] = mask
                    if sequence.verifying:
                        masks.update(
                            enumerate(masks_along(sequence.constraint, sequence.draft, mask), index + 1)
                        )
                except ValueError as error:
                    self._finish(sequence, "error", str(error), Cause.REQUEST)
        self.runner.finalize(slot, step, masks)
        self.pending = slot

    def _commit(self, slot: DecodeSlot) -> None:
        step = cast(Step, slot.step)
        outputs = self.runner.wait(slot, step)
        self._account(step, slot.device_seconds(step))
        for index, pooling in enumerate(step.poolings):
            pooling.prefix.features = slot.read_features(index, step)
        for (sequence, _, _, drafted), sampled in zip(step.samples, outputs, strict=True):
            if sequence.finalized or (drafted and not sequence.verifying):
                continue  # a zombie's token, or one that followed a wrong guess
            try:
                if sequence.scorer:
                    self._score_choice(sequence, sequence.scorer, sampled)
                else:
                    self._accept(sequence, sampled)
            except ValueError as error:
                self._finish(sequence, "error", str(error), Cause.REQUEST)
        for row, _, _ in step.segments:
            row.inflight_refs -= 1
            self.planner.retire(row)
        slot.step = self.pending = None

    def _accept(self, sequence: Sequence, sampled: SampleOutput) -> None:
        """Adds a committed token to its sequence, and finishes the sequence if the token ends it."""
        sequence.output.append(int(sampled.token))
        sequence.first_token_at = sequence.first_token_at or self._last_commit
        if sequence.verifying:
            sequence.check_draft()
        if finish := accept(sequence, sampled, partial(self._write, sequence)):
            self._finish(sequence, finish)
        elif sequence.regions and sequence.regions.is_full:
            self._finish(sequence, "length")

    def _write(self, sequence: Sequence, text: str) -> bool:
        """Emits text up to a stop string, and returns whether one is reached."""
        stops = sequence.stops
        self._emit(sequence, stops.push(text) if stops else text)
        return bool(stops and stops.found)

    def _score_choice(self, sequence: Sequence, scorer: ChoiceScorer, sampled: SampleOutput) -> None:
        scorer.log_probabilities.append(sampled.log_probability)
        if scorer.complete:
            shares = scorer.probabilities()
            choice = pick(shares, sequence.temperature, sequence.top_p, sequence.rng)
            self._emit(sequence, choice)
            self._finish(sequence, "stop", probability=shares[choice], probabilities=shares)

    def _emit(self, sequence: Sequence, text: str) -> None:
        if text:
            sequence.text += text
            self.events.append(Token(request=sequence.request, branch=sequence.branch, text=text))

    def _finish(
        self,
        sequence: Sequence,
        finish: Finish,
        error: str | None = None,
        cause: Cause | None = None,
        **findings: Any,
    ) -> None:
        if sequence.stops:
            self._emit(sequence, sequence.stops.held)
        sequence.finalized = True
        self.events.append(result := sequence.result(finish, error, cause, **findings))
        if sequence.prefix.scene and sequence.asked:
            sequence.prefix.scene.remember(sequence.asked, result)
        branches = self.open[sequence.request]
        del branches[sequence.branch]
        if not branches:
            del self.open[sequence.request]
        self.planner.retire(sequence)

    def _account(self, step: Step, seconds: float) -> None:
        """Gives a step's time to the pacer, and splits it among the step's rows by their work."""
        # The device started on the step when it was launched or when the one before ended.
        started = max(step.launched, self._last_commit)
        self._last_commit = time.perf_counter()
        self.pacer.observe(len(step.encodings), step.work, seconds)
        if step.work:
            self.planner.pictures.cost.observe_device(step.work, seconds)
        if step.prefills:
            self.planner.owners.observe_prefill(seconds)
        tile_seconds = seconds / (sum([e.work for e in step.encodings]) + step.tokens * self._token_work)
        token_seconds = tile_seconds * self._token_work
        for encoding in step.encodings:
            encoding.prefix.charge(encoding.work * tile_seconds)
        for row, _, length in step.segments:
            row.started = row.started or started
            row.charge(length * token_seconds)
        branches = {row for row, _, _ in step.segments if isinstance(row, Sequence)}
        zombies = sum(branch.finalized for branch in branches)
        self._committed = Usage(0, len(branches), zombies, len(step.encodings), seconds)

    def _fail_all(self, error: BaseException) -> None:
        """Fails every open branch. The device's state is now unknown, so nothing is freed or run again."""
        self.fault = f"the engine failed: {type(error).__name__}: {error}"
        if isinstance(error, Exception):
            log.error("the engine failed", exc_info=error)
        for branches in self.open.values():
            self.events += [
                sequence.result("error", self.fault, Cause.ENGINE) for sequence in branches.values()
            ]
        self.open.clear()
        self.pending = None
