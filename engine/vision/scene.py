"""Free answers: while a scene's kept patches are up to date, a question that it has had needs no pass."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from engine.events import Result, Reuse, Timing
from engine.request import Branch, YesNo

_MOST_ANSWERS = 128  # for one tile
_MEASURED = YesNo(measure=True)


class Scene(NamedTuple):
    """A prefix whose pictures' embeddings all come from kept tiles."""

    outline: Hashable  # its text, and where its pictures stand
    versions: tuple[int, ...]  # of those tiles
    answers: dict[Hashable, Result]  # kept by its last picture's first tile, until that changes

    def remember(self, branch: Branch, result: Result) -> None:
        if not branch.temperature and result.finish in ("stop", "length"):
            if len(self.answers) == _MOST_ANSWERS:
                del self.answers[next(iter(self.answers))]
            free = replace(result, timing=Timing(), reuse=Reuse(patches=result.reuse.patches))
            self.answers[self._key(branch)] = free

    def recall(self, branch: Branch) -> Result | None:
        answer = self.answers.get(self._key(branch))
        return None if answer and answer.answer_mass is None and branch.constraint == _MEASURED else answer

    def _key(self, branch: Branch) -> Hashable:
        # As text, because a schema cannot be hashed. Neither a draft nor measuring changes an answer.
        constraint = YesNo() if branch.constraint == _MEASURED else branch.constraint
        return self.outline, self.versions, repr(replace(branch, draft=(), constraint=constraint))
