"""Policy: which rows enter, what goes into each step, and when their pages go back. No device work."""

from collections import deque

from engine.loop.capacity import Capacity
from engine.loop.kv_pool import KvPool
from engine.loop.picture_planner import PicturePlanner
from engine.loop.sequence import Prefix, Row, Sequence
from engine.loop.step import Step
from engine.models.base import ModelShape


class Planner:
    def __init__(self, capacity: Capacity, shape: ModelShape) -> None:
        self.pool = KvPool(capacity)
        self.pictures = PicturePlanner(capacity, shape)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._capacity = capacity
        self._shape = shape

    def add(self, sequence: Sequence) -> None:
        """Raises ValueError for what could not run even in an empty engine."""
        needed = sequence.prefix.pages_needed + sequence.pages_needed
        for limit, holder in [(self._shape.context, "model"), (self._capacity.pages, "KV pool")]:
            if needed > limit:
                answer = "its choices" if sequence.ballot else f"max_tokens ({sequence.max_tokens})"
                raise ValueError(
                    f"the prompt ({sequence.fork + 1} tokens) and {answer} "
                    f"need {needed} positions, but the {holder} holds {limit}"
                )
        sequence.prefix.branches += 1
        sequence.prefix.branch_refs += 1
        self.waiting.append(sequence)

    def plan(self, budget: float) -> Step | None:
        """Every decoding row, then prefills in order of arrival while there is room."""
        step = Step()
        for sequence in self.running:
            if sequence.decoding:
                step.add(sequence, 1)
        room = all(self._prefill(step, s, budget) for s in self.running if s.prefilling)
        while room and self.waiting and self._admit(self.waiting[0]):
            self.running.append(self.waiting.popleft())
            room = self._prefill(step, self.running[-1], budget)
        return step if step.segments else None

    def _admit(self, sequence: Sequence) -> bool:
        rows: list[Row] = [sequence.prefix, sequence]
        return self.pool.reserve([row for row in rows if row.index is None])

    def _prefill(self, step: Step, sequence: Sequence, budget: float) -> bool:
        """Adds as much of the prompt as fits, and says whether that was all of it."""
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
        """The one path that frees rows: called when a row is finalized and when a step lets go of it."""
        if row.inflight_refs:
            return
        if isinstance(row, Sequence) and row.finalized:
            if row.index is None:
                self.waiting.remove(row)
            else:
                self.running.remove(row)
                self.pool.release(row)
            row.prefix.branch_refs -= 1
            self.retire(row.prefix)
        elif isinstance(row, Prefix) and row.branch_refs == 0 and row.index is not None:
            self.pool.release(row)
