"""A step: one forward pass, as the host planned it."""

import time
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.constraints.choices import ChoiceScorer
from engine.loop.sequence import ImageSpan, Prefix, Row, Sequence
from engine.request import Grid, Pixels
from engine.vision.tokens import TokenReuse


class Segment(NamedTuple):
    """Consecutive columns of one row that a step computes."""

    row: Row
    start: int  # column of the page table
    length: int


class Sample(NamedTuple):
    """One hidden state that a step samples from."""

    sequence: Sequence
    token_index: int  # of the hidden state to sample from, among the step's tokens
    probes: tuple[int, ...] = ()
    drafted: int = 0  # the draft's tokens before it; it counts only if all of them were right


class KeptPatches(NamedTuple):
    """The patches that a step encodes again in a stream's kept tile."""

    entry: int  # of the tile cache
    patches: NDArray[np.int64]  # to encode in it
    keys: int  # all of the tile's patches
    exposure: Pixels | None  # the table that brings the tile's levels to those of the kept patches


class KeptTokens(NamedTuple):
    """The KV that a step copies between a stream's kept tile and a prefix."""

    prefix: Prefix
    reuse: TokenReuse


class Encoding(NamedTuple):
    """One picture that a step encodes."""

    image: ImageSpan
    entry: int  # of the embedding cache
    kept: list[KeptPatches | None]  # for each tile
    prefix: Prefix
    work: float  # in cold tiles


class Placement(NamedTuple):
    """Where a picture's embeddings go among a step's tokens."""

    entry: int  # of the embedding cache
    token_index: int  # of the first embedding, among the step's tokens
    tokens: NDArray[np.int64]  # which of the picture's embeddings are prefilled


class Pooling(NamedTuple):
    """A picture whose features a step sends to the host."""

    entry: int  # of the embedding cache
    tokens: Grid
    prefix: Prefix


@dataclass(eq=False)
class Step:
    """The members of one forward pass. They never change after its launch."""

    segments: list[Segment] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    encodings: list[Encoding] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    poolings: list[Pooling] = field(default_factory=list)
    kept_tokens: dict[int, KeptTokens] = field(default_factory=dict)  # by the entry of a stream's tile
    tiles: int = 0
    work: float = 0.0  # of its pictures, in cold tiles
    tokens: int = 0
    prefills: bool = False  # it holds more than decoding rows
    launched: float = field(default_factory=time.perf_counter)

    def add(self, row: Row, length: int) -> None:
        """Takes the row's next positions. The launch clock advances here; output waits for commit."""
        if isinstance(row, Sequence) and row.scorer:
            return self._add_runs(row, row.scorer, length)
        if isinstance(row, Prefix) and row.restored:
            return self._add_unrestored(row, length)
        self._add_segment(row, length)
        if isinstance(row, Sequence) and row.position >= row.prompt_end:
            self.samples.append(Sample(row, self.tokens - 1, row.constraint.probes if row.constraint else ()))
            row.launched_tokens += 1
        return None

    def add_draft(self, row: Sequence, most: int) -> None:
        """Adds up to `most` tokens of the row's draft. Call it straight after adding the row's prompt."""
        row.draft = row.draft[:most]
        if count := len(row.draft):
            self.samples += [Sample(row, self.tokens + index, drafted=index + 1) for index in range(count)]
            self.segments[-1] = self.segments[-1]._replace(length=self.segments[-1].length + count)
            self.tokens += count
            row.tokens += row.draft
            row.prompt_end += count
            row.position += count
            row.launched_tokens += count
            row.verifying = True

    def _add_runs(self, row: Sequence, scorer: ChoiceScorer, length: int) -> None:
        columns = range(row.position, row.position + length)
        for token_index, column in enumerate(columns, self.tokens):
            if column >= row.fork:
                self.samples.append(Sample(row, token_index, scorer.probes[column - row.fork]))
        for _, run in groupby(columns, row.shift):
            self._add_segment(row, len(list(run)))

    def _add_unrestored(self, row: Prefix, length: int) -> None:
        for is_restored, run in groupby(
            range(row.position, row.position + length), row.restored.__contains__
        ):
            if is_restored:
                row.position += len(list(run))
            else:
                self._add_segment(row, len(list(run)))

    def _add_segment(self, row: Row, length: int) -> None:
        self.segments.append(Segment(row, row.position, length))
        self.tokens += length
        row.position += length
        row.inflight_refs += 1
