"""Turns a caller's request into the loop's rows."""

import random

from engine.config import EngineInfo
from engine.loop.constraints import YesNoConstraint, mask_of
from engine.loop.sequence import Prefix, Sequence
from engine.models.loading import LoadedModel
from engine.request import Request
from engine.tile import to_tile


class Intake:
    def __init__(self, loaded: LoadedModel, info: EngineInfo) -> None:
        self._loaded = loaded
        self._info = info
        self._yes = loaded.prompts.spellings("yes")
        self._yes_or_no = mask_of(self._yes + loaded.prompts.spellings("no"), loaded.model.shape.vocab)

    def sequences(self, request: Request) -> list[Sequence]:
        """One for each branch, over one prefix. Raises ValueError for bad input."""
        prompts = self._loaded.prompts
        tiles = [to_tile(part, self._info) for part in request.prefix if not isinstance(part, str)]
        parts = tuple(part if isinstance(part, str) else None for part in request.prefix)
        turns = [prompts.encode_turn((*parts, branch.prompt)) for branch in request.branches]
        shared = turns[0][: _shared_length(turns)]
        prefix = Prefix(tokens=shared, images=list(zip(self._image_positions(shared), tiles, strict=True)))
        return [
            Sequence(
                request=request.id,
                branch=index,
                prefix=prefix,
                tokens=turn[len(shared) :],
                max_tokens=1 if branch.constraint else branch.max_tokens,
                end_tokens=frozenset() if branch.ignore_eos else self._loaded.end_tokens,
                to_text=prompts.text_stream(),
                constraint=YesNoConstraint(self._yes, self._yes_or_no) if branch.constraint else None,
                temperature=branch.temperature,
                top_p=branch.top_p,
                rng=random.Random(branch.seed) if branch.temperature else None,
            )
            for index, (branch, turn) in enumerate(zip(request.branches, turns, strict=True))
        ]

    def _image_positions(self, tokens: tuple[int, ...]) -> list[int]:
        positions = [index for index, token in enumerate(tokens) if token == self._loaded.image_token]
        return positions[:: self._loaded.model.shape.image_tokens]


def _shared_length(turns: list[tuple[int, ...]]) -> int:
    """How far all turns agree, leaving each a token of its own to sample from."""
    most = min(map(len, turns)) - 1
    lowest, highest = min(turns), max(turns)  # what these two share, all between them share
    return next((index for index in range(most) if lowest[index] != highest[index]), most)
