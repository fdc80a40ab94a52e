"""Shares a budget of bytes fairly, so that a noisy camera pushes out only its own records."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

K = TypeVar("K")


class Record(NamedTuple):
    """Something that is deleted whole: an alert with its image, or a clip."""

    id: str
    stream: str
    size: int


def excess_of(sizes: Mapping[K, float], room: float) -> dict[K, float]:
    """Returns what the largest must each give up to be equal and let all fit. The largest is first."""
    ranked = sorted(sizes, key=lambda key: -sizes[key])
    while ranked and sizes[ranked[-1]] <= room / len(ranked):
        room -= sizes[ranked.pop()]
    return {key: sizes[key] - room / len(ranked) for key in ranked}


def over_budget(records: Sequence[Record], room: float) -> Iterator[Record]:
    """Takes records oldest first, and yields those to delete: the oldest of the largest streams."""
    sizes, by_stream = Counter[str](), defaultdict[str, list[Record]](list)
    for record in records:
        sizes[record.stream] += record.size
        by_stream[record.stream].append(record)
    total = sizes.total()
    for stream, excess in excess_of(sizes, room).items():
        for record in by_stream[stream]:
            if excess <= 0 or total <= room:
                break
            excess, total = excess - record.size, total - record.size
            yield record
