"""The loop's policy: which rows are admitted, what goes into each step, and when their pages go back.

Prefills run in order of arrival. But an owner whose work must wait long for room in the KV pool, or takes
many steps, has a *backlog*. While any has one, owners take turns by the device time that they have had.
"""

import math
from collections import deque
from collections.abc import Iterable

from engine.loop.capacity import Capacity
from engine.loop.kv_pool import KvPool
from engine.loop.owners import Owner, Owners
from engine.loop.picture_planner import PicturePlanner
from engine.loop.sequence import Prefix, Row, Sequence
from engine.loop.step import Step
from engine.models.base import ModelShape

_BRIEF_STEPS = 64  # a full pool that empties within this many steps is waited for in order of arrival


class Planner:
    """Plans steps on the host. It does no device work."""

    def __init__(self, capacity: Capacity, shape: ModelShape) -> None:
        self.pool = KvPool(capacity)
        self.pictures = PicturePlanner(capacity, shape)
        self.owners = Owners()
        self.backlogged: set[Owner | None] = set()
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._capacity = capacity
        self._shape = shape

    def add(self, sequence: Sequence) -> None:
        """Queues a sequence. Raises ValueError if it could not run even in an empty engine."""
        prefix, pages = sequence.prefix, sequence.pages_needed
        needed = prefix.pages_needed + pages
        for limit, holder in [(self._shape.context, "model"), (self._capacity.pages, "KV pool")]:
            if needed > limit:
                answer = "its choices" if sequence.scorer else f"max_tokens ({sequence.max_tokens})"
                raise ValueError(
                    f"the prompt ({sequence.fork + 1} tokens) and {answer} "
                    f"need {needed} positions, but the {holder} holds {limit}"
                )
        prefix.branches += 1
        prefix.branch_refs += 1
        prefix.wants_features |= bool(sequence.asked and sequence.asked.features)
        prefix.largest_branch = max(prefix.largest_branch, pages)
        if sequence.owner:
            sequence.owner.sequences += 1
        self.waiting.append(sequence)

    @property
    def is_prefilling_backlog(self) -> bool:
        """Whether an owner with a backlog has a prefill under way, which could fill every step."""
        return bool(self.backlogged) and any(
            s.prefilling and s.owner in self.backlogged for s in self.running
        )

    def plan(self, budget: float) -> Step | None:
        """Returns the next step: every decoding row, and then prefills while there is room.

        `budget` is the work of the step's pictures, in cold tiles.
        """
        step = Step()
        for sequence in self.running:
            if sequence.decoding:
                step.add(sequence, 1)
        decoding = step.tokens
        if self.backlogged:
            self._prefill_by_owner(step, budget)
        else:
            self._prefill_by_arrival(step, budget)
        step.prefills = step.tokens > decoding
        return step if step.segments else None

    def _prefill_by_arrival(self, step: Step, budget: float) -> None:
        room = all(self._prefill(step, s, budget) for s in self.running if s.prefilling)
        while room and self.waiting:
            sequence = self.waiting[0]
            if not self._admit(sequence):
                if self._must_wait_long(sequence.owner):
                    self.backlogged.add(sequence.owner)
                return
            room = self._prefill(step, sequence, budget)

    def _must_wait_long(self, owner: Owner | None) -> bool:
        """Whether an owner that was refused room would hold the others up if they waited behind it."""
        if not (self.running and owner):
            return not self.running
        if owner.running:
            return _steps_left(s for s in self.running if s.owner is owner) > 1
        return _steps_left(self.running) > _BRIEF_STEPS

    def _prefill_by_owner(self, step: Step, budget: float) -> None:
        """Serves the owners that have had the least device time first.

        A sequence that is refused room may be passed only by those that end before the ones that it waits
        for. So short answers go on, and its own wait has an end.
        """
        queues: dict[Owner | None, list[Sequence]] = {}
        for sequence in (*(s for s in self.running if s.prefilling), *self.waiting):
            queues.setdefault(sequence.owner, []).append(sequence)
        self.backlogged.intersection_update(queues)
        decoding = step.tokens
        limit_for_all = math.inf  # the steps within which a sequence must end, to be admitted
        for owner in sorted(queues, key=self.owners.rank):
            limit = limit_for_all
            if owner in self.backlogged and step.tokens > decoding and step.work >= budget:
                continue  # its text is outside the budget, so it would lengthen the others' steps
            for sequence in queues[owner]:
                if sequence.index is None and sequence.steps_left >= limit:
                    if owner and limit > _BRIEF_STEPS:
                        self.backlogged.add(owner)
                elif sequence.index is not None or self._admit(sequence):
                    if not self._prefill(step, sequence, budget):
                        return
                elif self.running:
                    if self._must_wait_long(owner):
                        self.backlogged.add(owner)
                    if owner and owner.running:
                        limit = min(limit, _steps_left(s for s in self.running if s.owner is owner))
                    else:
                        limit = limit_for_all = _steps_left(self.running)

    def _admit(self, sequence: Sequence) -> bool:
        # With nothing running, nothing would ever make more room, so whatever fits is admitted.
        if not self.pool.admit(sequence, leave_room=bool(self.running)):
            return False
        self.waiting.remove(sequence)
        self.running.append(sequence)
        if sequence.owner:
            sequence.owner.running += 1
        return True

    def _prefill(self, step: Step, sequence: Sequence, budget: float) -> bool:
        """Adds as much of the prompt as fits, and returns whether that was all of it."""
        tokens_before = step.tokens
        is_whole = self._add_prompt(step, sequence, budget)
        if (owner := sequence.owner) and step.tokens > tokens_before:
            self.owners.serve(owner)
            sequence.prefix.patience -= not is_whole
            if sequence.prefix.patience < 0:
                self.backlogged.add(owner)
        return is_whole

    def _add_prompt(self, step: Step, sequence: Sequence, budget: float) -> bool:
        for row in (sequence.prefix, sequence):
            end = min(row.prompt_end, row.position + self._capacity.step_tokens - step.tokens)
            if isinstance(row, Prefix):
                end = self.pictures.take(step, row, end, budget)
            else:
                end = min(end, max(row.position, sequence.fork) + self._capacity.rows - len(step.samples))
            if end > row.position:
                step.add(row, end - row.position)
            if end < row.prompt_end:
                return False
        if sequence.draft and not sequence.output:
            capacity = self._capacity
            step.add_draft(
                sequence, min(capacity.step_tokens - step.tokens, capacity.rows - len(step.samples))
            )
        return True

    def retire(self, row: Row) -> None:
        """Frees a row if it is done. This is the one path that does so.

        It is called when a row is finalized, and when a step lets go of it.
        """
        if row.inflight_refs:
            return
        if isinstance(row, Sequence) and row.finalized:
            if owner := row.owner:
                owner.sequences -= 1
                owner.running -= row.index is not None
            if row.index is None:
                self.waiting.remove(row)
            else:
                self.running.remove(row)
                self.pool.release(row)
            row.prefix.branch_refs -= 1
            self.retire(row.prefix)
        elif isinstance(row, Prefix) and row.branch_refs == 0 and row.index is not None:
            self.pool.release(row)


def _steps_left(sequences: Iterable[Sequence]) -> int:
    """Returns about how many steps the longest of these sequences may still take."""
    return max((s.steps_left for s in sequences if s.decoding or s.prefilling or s.verifying), default=0)
