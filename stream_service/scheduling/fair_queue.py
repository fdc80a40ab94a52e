"""A priority queue whose items can change their rank."""

import heapq
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """The lowest rank goes first, and among equals the item that was put first."""

    def __init__(self) -> None:
        self._places: dict[T, tuple[float, int]] = {}  # a rank and a ticket
        self._holders: dict[int, T] = {}  # by ticket
        self._heap: list[tuple[float, int]] = []  # it also holds outdated places, which `pop` skips
        self._tickets = count()

    def __len__(self) -> int:
        return len(self._places)

    def put(self, item: T, rank: float) -> None:
        former = self._places.get(item)
        place = self._places[item] = (rank, former[1] if former else next(self._tickets))
        self._holders[place[1]] = item
        if len(self._heap) > 4 * len(self._places):
            self._heap = sorted(self._places.values())
        elif place != former:
            heapq.heappush(self._heap, place)

    def discard(self, item: T) -> None:
        if place := self._places.pop(item, None):
            del self._holders[place[1]]

    def pop(self) -> T:
        while True:
            place = heapq.heappop(self._heap)
            if (item := self._holders.get(place[1])) is not None and self._places[item] == place:
                self.discard(item)
                return item
