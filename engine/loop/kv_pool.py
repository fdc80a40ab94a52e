"""Hands out the KV pool's pages and the page table's rows, and decides whether a sequence has room."""

from engine.loop.capacity import Capacity
from engine.loop.sequence import Row, Sequence

_HEADROOM = 8  # an owner's first sequence leaves as many pages free as it takes, up to 1/8 of the pool
_REQUEST_ROWS = 2  # a prefix and one branch


class KvPool:
    """The host's record of the pool. Row 0 and page 0 are scratch, which only padding writes to."""

    def __init__(self, capacity: Capacity) -> None:
        # These are stacks, because using the same pages again keeps the rest out of resident memory.
        self.free_rows = list(range(capacity.rows, 0, -1))
        self.free_pages = list(range(capacity.pages, 0, -1))
        self._pages = capacity.pages

    @property
    def used_pages(self) -> int:
        return self._pages - len(self.free_pages)

    def admit(self, sequence: Sequence, *, leave_room: bool) -> bool:
        """Reserves all that a sequence and its prefix will ever need, and returns whether it could.

        With `leave_room`, the sequence's owner must also stay within its share.
        """
        prefix, rows, pages = sequence.prefix, 1, sequence.pages_needed
        fitting = pages
        if prefix.index is None:
            # Its largest branch must fit as well, or prefixes could fill the pool and wait for each other.
            shared = prefix.pages_needed
            rows, pages, fitting = 2, shared + pages, shared + prefix.largest_branch
        if rows > len(self.free_rows) or fitting > len(self.free_pages):
            return False
        if leave_room and not self._leaves_room(sequence, rows, pages):
            return False
        if prefix.index is None:
            self._reserve(prefix)
        self._reserve(sequence)
        return True

    def _leaves_room(self, sequence: Sequence, rows: int, pages: int) -> bool:
        """Whether the sequence's owner would leave enough for the others.

        An owner may hold no more than stays free. So one holds half at most, two a third each, and there is
        always room for a newcomer. Its first sequence may be larger, or that one would never run.
        """
        if (owner := sequence.owner) is None:
            return True
        rows_left, pages_left = len(self.free_rows) - rows, len(self.free_pages) - pages
        if owner.running:
            return owner.pages + pages <= pages_left and owner.rows + rows <= rows_left
        has_rows = sequence.max_tokens == 1 or rows_left >= _REQUEST_ROWS
        return has_rows and pages_left >= min(pages, self._pages // _HEADROOM)

    def _reserve(self, row: Row) -> None:
        row.index = self.free_rows.pop()
        left = len(self.free_pages) - row.pages_needed
        row.pages = self.free_pages[left:][::-1]
        del self.free_pages[left:]
        if owner := row.owner:
            owner.rows += 1
            owner.pages += len(row.pages)

    def release(self, row: Row) -> None:
        if row.index is None or row.inflight_refs:
            raise RuntimeError("a row was released twice, or while a step still uses it")
        if owner := row.owner:
            owner.rows -= 1
            owner.pages -= len(row.pages)
        self.free_rows.append(row.index)
        self.free_pages += reversed(row.pages)
        row.index, row.pages = None, []
