"""One forward pass, as the host planned it. Its members never change after launch."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from engine.loop.sequence import Row, Sequence
from engine.request import Pixels


class Segment(NamedTuple):
    row: Row
    start: int  # position
    length: int


class Sample(NamedTuple):
    sequence: Sequence
    token_index: int  # of the hidden state to sample from, among the step's tokens


class Image(NamedTuple):
    pixels: Pixels
    token_index: int  # of its first embedding, among the step's tokens


@dataclass(eq=False)
class Step:
    segments: list[Segment] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    tokens: int = 0
    launched: float = field(default_factory=time.perf_counter)

    def add(self, row: Row, length: int) -> None:
        """Takes the row's next positions. The launch clock advances here; output waits for commit."""
        self.segments.append(Segment(row, row.position, length))
        self.tokens += length
        row.position += length
        row.inflight_refs += 1
        if isinstance(row, Sequence) and row.position >= row.prompt_end:
            self.samples.append(Sample(row, self.tokens - 1))
            row.launched_tokens += 1
