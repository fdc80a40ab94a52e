"""The host's record of the work in the loop: a request's prefix, and a sequence for each branch."""

import random
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.constraints.base import Constraint
from engine.constraints.choices import ChoiceScorer
from engine.constraints.stops import StopStrings
from engine.constraints.written_regions import WrittenRegions
from engine.events import Cause, Finish, Result, Reuse, Timing
from engine.loop.owners import Owner
from engine.request import Branch, Grid, Pixels
from engine.vision.scene import Scene
from engine.vision.tracker import Selection, TileName


@dataclass(eq=False)
class ImageSpan:
    """One run of image tokens in a prefix, and the tiles whose embeddings fill it."""

    position: int
    tiles: Pixels  # [tiles, height, width, 3]
    tokens: Grid  # the rows and columns of its image tokens
    grid: Grid = field(default_factory=Grid)
    key: Hashable = None  # under which its embeddings are kept
    stream: TileName | None = None  # its first tile's name, if its patches may be reused
    live: bool = False
    moment: float | None = None
    selections: list[Selection] = field(default_factory=list)  # for each tile, once it has been compared

    @property
    def length(self) -> int:
        return self.tokens.rows * self.tokens.columns


@dataclass(eq=False, kw_only=True)
class Row:
    """A run of positions with its own row of the page table. Column is position, except among choices."""

    tokens: tuple[int, ...]  # its part of the prompt
    owner: Owner | None = None
    first: int = 0  # the position of tokens[0]
    position: int = 0  # the next to be launched
    index: int | None = None  # in the page table, from admission to release
    pages: list[int] = field(default_factory=list)  # pages[i] holds position first + i
    lag: int = 0  # how far its rotary positions are behind its columns, after pictures that take fewer
    inflight_refs: int = 0  # the uncommitted steps that it is part of
    started: float | None = None
    device_seconds: float = 0.0

    def __post_init__(self) -> None:
        self.prompt_end = self.first + len(self.tokens)  # whoever changes `tokens` keeps this in step

    @property
    def pages_needed(self) -> int:
        return len(self.tokens)

    def charge(self, seconds: float) -> None:
        """Adds device time to the row, and to its owner's account."""
        self.device_seconds += seconds
        if self.owner:
            self.owner.seconds += seconds

    def shift(self, column: int) -> int:
        """Returns how far a column is past the position that it holds."""
        return 0


@dataclass(eq=False, kw_only=True)
class Prefix(Row):
    """The text and pictures that a request's branches share."""

    images: list[ImageSpan]  # in order; those not yet launched
    open_end: int = 0  # the positions before this all see each other, so they run in one step
    positions: NDArray[np.int64] | None = None  # [tokens, parts], if rotary positions have several parts
    outline: Hashable = None  # its text, and where its pictures stand
    versions: tuple[int, ...] = ()  # of the tiles whose embeddings are launched; 0 for one that is not kept
    keys: tuple[Hashable, ...] = ()  # of those pictures
    scene: Scene | None = None  # while its answers may be given again
    restored: frozenset[int] = frozenset()  # the columns whose KV is copied from its stream's last picture
    wants_features: bool = False
    features: NDArray[np.float16] | None = None  # of its last picture, once that picture's step is committed
    patches: int = 0
    patches_encoded: int = 0
    patience: int = 1  # how many more steps may leave its prompts unfinished before its owner has a backlog
    largest_branch: int = 0  # in pages
    branches: int = 0
    branch_refs: int = 0  # the branches not yet released
    submitted: float = field(default_factory=time.perf_counter)


@dataclass(eq=False, kw_only=True)
class Sequence(Row):
    """One branch: its own part of the prompt, and its answer so far."""

    request: str
    branch: int
    prefix: Prefix
    asked: Branch | None = None
    max_tokens: int
    end_tokens: frozenset[int]
    to_text: Callable[[int], str]
    stops: StopStrings | None = None
    constraint: Constraint | None = None
    scorer: ChoiceScorer | None = None  # for a choice; the scorer's tokens are the last of `tokens`
    regions: WrittenRegions | None = None  # for boxes or points that the answer's text holds
    temperature: float = 0.0
    top_p: float = 1.0
    rng: random.Random | None = None  # None is greedy
    draft: tuple[int, ...] = ()  # shorter than `max_tokens`

    verifying: bool = False  # its draft is in flight, so only the device knows its position
    accepted: int = 0
    launched_tokens: int = 0  # committed and in flight
    output: list[int] = field(default_factory=list)  # committed
    text: str = ""
    first_token_at: float | None = None
    finalized: bool = False  # its result is out; any step that still holds it holds a zombie

    def __post_init__(self) -> None:
        self.owner, self.lag = self.prefix.owner, self.prefix.lag
        self.first = self.position = self.prefix.prompt_end
        self.prompt_end = self.first + len(self.tokens)
        # The first column whose hidden state is sampled from.
        self.fork = self.prompt_end - (len(self.scorer.tokens) if self.scorer else 1)

    def shift(self, column: int) -> int:
        return self.scorer.run_starts[column - self.fork] if self.scorer and column >= self.fork else 0

    @property
    def pages_needed(self) -> int:
        return len(self.tokens) + self.max_tokens - 1  # the last token is never fed back

    @property
    def steps_left(self) -> int:
        """About how many more steps it may take: one for each picture and each token."""
        return len(self.prefix.images) + self.max_tokens - self.launched_tokens

    @property
    def prefilling(self) -> bool:
        return not self.finalized and self.position < self.prompt_end

    @property
    def decoding(self) -> bool:
        return (
            not (self.finalized or self.verifying or self.prefilling)
            and 0 < self.launched_tokens < self.max_tokens
        )

    def check_draft(self) -> None:
        """Compares the newest token with the draft. Decoding goes on from the first that differs."""
        count = len(self.output)
        if count <= len(self.draft) and self.output[-1] == self.draft[count - 1]:
            self.accepted += 1
        else:  # the host knows that token, so it is fed in like the last of a prompt
            self.tokens = (*self.tokens[: -len(self.draft)], *self.output)
            self.prompt_end = self.first + len(self.tokens)
            self.position, self.launched_tokens, self.verifying = self.prompt_end - 1, count, False

    def result(self, finish: Finish, error: str | None, cause: Cause | None, **findings: Any) -> Result:
        now = time.perf_counter()
        started = self.prefix.started or self.started or now
        first_token_at = self.first_token_at or now
        device_seconds = self.device_seconds + self.prefix.device_seconds / self.prefix.branches
        finder = self.constraint or self.regions
        return Result(
            request=self.request,
            branch=self.branch,
            finish=finish,
            text=self.text,
            tokens=tuple(self.output),
            **(finder.findings() if finder else findings),
            prompt_tokens=self.fork + 1,
            error=error,
            cause=cause,
            features=self.prefix.features if self.asked and self.asked.features else None,
            reuse=Reuse(
                patches=self.prefix.patches,
                patches_encoded=self.prefix.patches_encoded,
                drafted=len(self.draft),
                accepted=self.accepted,
                tokens_prefilled=self.fork + 1 - len(self.prefix.restored),
            ),
            timing=Timing(
                queue_ms=(started - self.prefix.submitted) * 1e3,
                prefill_ms=(first_token_at - started) * 1e3,
                decode_ms=(now - first_token_at) * 1e3,
                device_ms=device_seconds * 1e3,
            ),
        )
