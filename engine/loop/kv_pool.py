"""Who owns which pages and which row of the page table. The tensors themselves are the runner's."""

from engine.loop.capacity import Capacity
from engine.loop.sequence import Row


class KvPool:
    """Row 0 and page 0 are scratch, which padding writes to and no one owns."""

    def __init__(self, capacity: Capacity) -> None:
        # Stacks: using the same pages again keeps the rest of the pool out of resident memory.
        self.free_rows = list(range(capacity.rows, 0, -1))
        self.free_pages = list(range(capacity.pages, 0, -1))
        self._pages = capacity.pages

    @property
    def used_pages(self) -> int:
        return self._pages - len(self.free_pages)

    def reserve(self, rows: list[Row]) -> bool:
        """All that these rows will ever need, or nothing."""
        if len(rows) > len(self.free_rows) or sum(row.pages_needed for row in rows) > len(self.free_pages):
            return False
        for row in rows:
            row.index = self.free_rows.pop()
            left = len(self.free_pages) - row.pages_needed
            row.pages = self.free_pages[left:][::-1]
            del self.free_pages[left:]
        return True

    def release(self, row: Row) -> None:
        if row.index is None or row.inflight_refs:
            raise RuntimeError("a row was released twice, or while a step still uses it")
        self.free_rows.append(row.index)
        self.free_pages += reversed(row.pages)
        row.index, row.pages = None, []
