"""Shares a budget of bytes fairly, so that a noisy camera pushes out only its own records."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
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


def over_budget(records: Sequence[Record], room: float, spared: Collection[str] = ()) -> Iterator[Record]:
    """Yields the records to delete: the oldest of the streams that hold the most. They come oldest first."""
    sizes, deletable = Counter[str](), dict[str, list[Record]]()
    for record in records:
        sizes[record.stream] += record.size
        if record.id not in spared:
            deletable.setdefault(record.stream, []).append(record)
    total = sizes.total()
    for stream, excess in excess_of(sizes, room).items():
        for record in deletable.get(stream, ()):
            if excess <= 0 or total <= room:
                break
            excess, total = excess - record.size, total - record.size
            yield record
