"""Turns a caller's request into the loop's rows."""

import random
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice, takewhile
from typing import Any, cast

from engine.config import EngineInfo
from engine.constraints.base import Constraint
from engine.constraints.choices import ChoiceScorer, spell
from engine.constraints.masks import mask_of
from engine.constraints.regions import RegionConstraint, region_masks
from engine.constraints.stops import StopStrings
from engine.constraints.written_regions import WrittenRegions
from engine.constraints.yes_no import YesNoConstraint
from engine.loop.owners import Owner
from engine.loop.positions import planar_positions
from engine.loop.sequence import ImageSpan, Prefix, Sequence
from engine.models.family import LoadedModel
from engine.models.prompts import Layout
from engine.request import Boxes, Branch, Choice, Grid, Json, Locate, Part, Picture, Request, Role, YesNo
from engine.vision.images import to_pixels


class Intake:
    """Checks requests, cuts their pictures and tokenizes their text."""

    def __init__(self, loaded: LoadedModel, info: EngineInfo) -> None:
        self._loaded = loaded
        self._info = info
        vocabulary, model, ends = loaded.vocabulary, loaded.model, loaded.end_tokens
        self._yes = vocabulary.spellings("yes")
        self._yes_or_no = mask_of(vocabulary.yes_and_no(), model.shape.vocab)
        self._region_masks = region_masks(model.regions, ends, model.shape.vocab) if model.regions else []
        self._grammars = None
        if find_spec("llguidance"):  # now, since indexing the vocabulary would stall a tick for half a second
            from engine.constraints.grammars import Grammars

            self._grammars = Grammars(vocabulary.tokenizer, model.shape.vocab, ends)

    def compile_schemas(self, request: Request) -> list[Future[Any]]:
        """Starts to compile the request's schemas on another thread, and returns their grammars to come."""
        grammars: list[Future[Any]] = []
        for branch in request.branches:
            if self._grammars and isinstance(branch.constraint, Json):
                with suppress(ValueError):  # `sequence` raises it again, for that branch alone
                    grammars.append(self._grammars.compile(branch.constraint.schema))
        return grammars

    def prefix(self, request: Request, owner: Owner | None) -> tuple[Prefix, list[tuple[int, ...]]]:
        """Returns the prefix that the branches share, and each branch's own tokens. Raises ValueError."""
        parts = [self._cut(part) for part in request.prefix]
        pictures = [part for part in parts if isinstance(part, Picture)]
        self._info.check_pictures(len(pictures))
        outline = tuple(self._layout(part) if isinstance(part, Picture) else part for part in parts)
        turns = [self._loaded.prompts.encode(outline, self._worded(branch)) for branch in request.branches]
        shared = turns[0][: _shared_length(turns)]
        images = self._images(pictures, [part for part in outline if isinstance(part, Layout)], shared)
        sees_ahead = images and self._loaded.model.shape.bidirectional_image
        open_end = images[-1].position + images[-1].length if sees_ahead else 0
        own_tokens = [turn[len(shared) :] for turn in turns]
        prefix = Prefix(tokens=shared, owner=owner, images=images, open_end=open_end, outline=outline)
        if images and self._loaded.model.shape.position_parts > 1:
            prefix.positions, prefix.lag = planar_positions(len(shared), images)
        # A stream's pictures grow old, so they are prefilled in one go. Other pictures yield to them.
        if not any(picture.is_guest for picture in pictures):
            prefix.patience += len([image for image in images if image.stream])
        return prefix, own_tokens

    def sequence(self, request: Request, index: int, prefix: Prefix, tokens: tuple[int, ...]) -> Sequence:
        """Returns the sequence for one branch. Raises ValueError if the branch cannot be answered."""
        branch, loaded = request.branches[index], self._loaded
        self._info.check_branch(branch)
        constraint, scorer, max_tokens = self._constraint(branch), None, branch.max_tokens
        regions, to_text = None, loaded.vocabulary.text_stream()
        if isinstance(branch.constraint, Choice):
            choices, starts = branch.constraint.choices, loaded.prompts.answer_starts
            scorer = ChoiceScorer(
                spell(choices, loaded.vocabulary.encode, starts, loaded.end_tokens), tokens[-1]
            )
            tokens, max_tokens = (*tokens[:-1], *scorer.tokens), 1
        elif isinstance(branch.constraint, Locate) and (wording := loaded.region_format):
            regions = WrittenRegions(branch.constraint, wording.scale, to_text)
            tokens_each = wording.tokens_each + len(loaded.vocabulary.encode(branch.prompt))
            to_text, max_tokens = regions.push, branch.constraint.max_objects * tokens_each
        elif isinstance(branch.constraint, Locate):
            max_tokens = branch.constraint.max_objects * cast(RegionConstraint, constraint).tokens_each
        elif isinstance(branch.constraint, YesNo):
            max_tokens = 1
        if branch.fit_context or regions:  # the length of written places is only our estimate
            max_tokens = max(min(max_tokens, self._room(prefix, len(tokens)) + 1), 1)
        is_spatial = constraint and constraint.spatial
        is_random = branch.temperature and not isinstance(branch.constraint, Locate)
        ends = frozenset() if branch.ignore_eos and not (constraint or regions) else loaded.end_tokens
        if not all(
            isinstance(token, int) and 0 <= token < loaded.model.shape.vocab for token in branch.draft
        ):
            raise ValueError("a draft must be tokens of this model")
        takes_draft = self._info.draft and not (is_random or is_spatial)
        draft = takewhile(lambda token: token not in ends, branch.draft) if takes_draft else ()
        return Sequence(
            request=request.id,
            branch=index,
            prefix=prefix,
            asked=branch,
            tokens=tokens,
            max_tokens=max_tokens,
            end_tokens=ends,
            draft=tuple(islice(draft, max_tokens - 1)),
            to_text=(lambda _: "") if is_spatial else to_text,
            stops=StopStrings(branch.stop) if branch.stop else None,
            constraint=constraint,
            scorer=scorer,
            regions=regions,
            temperature=branch.temperature,
            top_p=branch.top_p,
            rng=random.Random(branch.seed) if is_random else None,
        )

    def _room(self, prefix: Prefix, own_tokens: int) -> int:
        """Returns the positions that are left for an answer. With an owner, it stays in half of the pool."""
        prompt, pool = prefix.prompt_end + own_tokens, self._info.kv_tokens
        if prefix.owner:
            pool = pool // 2 if prompt < pool // 2 else (prompt + pool) // 2
        return min(self._loaded.model.shape.context, pool) - prompt

    def _cut(self, part: Part) -> str | Role | Picture:
        if isinstance(part, str | Role):
            return part
        picture = part if isinstance(part, Picture) else Picture(to_pixels(part))
        if picture.grid is None:
            cut = self._info.tiling.cut(to_pixels(picture.pixels))
            return replace(picture, pixels=cut.pixels, grid=cut.grid)
        size, tiles = picture.pixels.shape, 1 + picture.grid.rows * picture.grid.columns
        is_tiles = (size[0], *size[3:]) == (tiles, 3) and self._loaded.model.shape.takes_tile(*size[1:3])
        if not is_tiles or picture.pixels.size > self._info.tiling.max_bytes:
            raise ValueError("a picture with a grid must come from this engine's `info.tiling.cut`")
        return picture

    def _images(
        self, pictures: list[Picture], layouts: list[Layout], tokens: tuple[int, ...]
    ) -> list[ImageSpan]:
        """Returns where the pictures go among the tokens. Some families merge a picture's tiles."""
        shape, image_token = self._loaded.model.shape, self._loaded.prompts.image_token
        images, end, merged = [], 0, shape.merged_tiles > 1
        for picture, layout in zip(pictures, layouts, strict=True):
            for number, tiles in enumerate(picture.pixels[None] if merged else picture.pixels[:, None]):
                key = (
                    None if picture.key is None or picture.is_guest else (picture.key, number, layout.tokens)
                )
                stream = None if picture.stream is None else (picture.stream, number)
                position = tokens.index(image_token, end)
                images.append(
                    ImageSpan(
                        position,
                        tiles,
                        layout.tokens,
                        layout.tiles,
                        key,
                        stream,
                        picture.live,
                        picture.moment,
                    )
                )
                end = position + images[-1].length
        return images

    def _layout(self, picture: Picture) -> Layout:
        tokens = self._loaded.model.shape.vision.token_grid(*picture.pixels.shape[1:3])
        return Layout(tokens, cast(Grid, picture.grid))

    def _worded(self, branch: Branch) -> Branch:
        """Returns the branch as the model is asked: an object's name becomes a question, if it needs one."""
        if not (isinstance(branch.constraint, Locate) and (wording := self._loaded.region_format)):
            return branch
        return replace(
            branch, prompt=wording.question(branch.prompt, boxes=isinstance(branch.constraint, Boxes))
        )

    def _constraint(self, branch: Branch) -> Constraint | None:
        match branch.constraint:
            case YesNo(measure=measure):
                return YesNoConstraint(self._yes, self._yes_or_no, measure)
            case Json(schema) if self._grammars:
                return self._grammars.constraint(schema)
            case Json():
                raise ValueError("JSON under a schema needs the llguidance package")
            case Locate() if self._region_masks:
                return RegionConstraint(self._region_masks, boxes=isinstance(branch.constraint, Boxes))
        return None


def _shared_length(turns: list[tuple[int, ...]]) -> int:
    """Returns how far all turns agree, leaving each a token of its own to sample from."""
    most = min(map(len, turns)) - 1
    lowest, highest = min(turns), max(turns)  # what these two share, all between them share
    if lowest[:most] == highest[:most]:
        return most
    return next(index for index in range(most) if lowest[index] != highest[index])
