"""Finds the prompts that a model cannot answer, so that they are refused and not answered at random.

Only plain cases are refused: never a single word, and never for what stands in quotes.
"""

import re
from functools import lru_cache

from engine.config import ModelInfo
from stream_service.errors import InputError
from stream_service.queries.language import is_foreign
from stream_service.queries.spec import Query
from stream_service.queries.wording import ASKS_FOR_YES, AUXILIARY, plain_text

_QUOTED = re.compile(r"\"[^\"]*\"|\u201c[^\u201c\u201d]*\u201d|(?<!\w)'[^']*'(?!\w)")
_CLAUSE_BREAK = re.compile(r"[.,;:!?\u00bf\n]| - ")
_POLITENESS = re.compile(r"(?:(?:and|so|please|(?:can|could|would) you|do you know|tell me|say)\s+)*")
_YES_NO_OPENING = re.compile(rf"(?:{AUXILIARY}|if|whether|any\w*)\b")
_OPEN_OPENING = re.compile(
    r"(?:what|how)(?! about| if)s?\b|(?:which|who|whom|whose|why)\b"
    rf"|(?:when|where)(?:['\u2019]?s| {AUXILIARY})\b"
    r"|(?:describe|explain|summari[sz]e|transcribe)\b"
    r"|(?:count|list|name|read|identify|caption) (?:the|this|all|every\w*|each|any|what|how|people)\b"
    r"|(?:de )?(?:qué|cuál|cuánt[oa]s|quién|dónde|quel(?:le)?s?|combien|quant[ieoa]s?|welche[rsn]?|wie viele"
    r"|hoeveel|welke)\b"
)
_OPPOSITES = "day/night open/closed open/shut on/off left/right up/down full/empty indoors/outdoors "
_OPPOSITES += "inside/outside light/dark wet/dry locked/unlocked male/female sitting/standing"
_EITHER_OR = re.compile(
    "|".join(
        rf"\b(?:{one} or {other}|{other} or {one})$"
        for one, other in (pair.split("/") for pair in _OPPOSITES.split())
    )
)

_NOT_YES_OR_NO = (
    'is not a question that yes or no answers. Reword it, as in "Is the cat black?", '
    "or ask it in a query of the kind 'choice' or 'ask'"
)
_NOT_ENGLISH = "does not look like English, and the model reads nothing else. Ask in English, "
_NOT_ENGLISH += "or use a model that knows the language, such as Qwen3-VL"


def refusal(query: Query, info: ModelInfo | None) -> str | None:
    """Returns why the query's prompt is refused, and what to do instead. `info` is None while it loads."""
    if query.prompt is None or query.locates:  # an object's name is no sentence
        return None
    return _refusal(query.kind, query.prompt, bool(info and info.reads_only_english))


def check_wording(query: Query, info: ModelInfo | None) -> None:
    """Raises InputError if the query's prompt is refused."""
    if cause := refusal(query, info):
        raise InputError("bad_query", cause, param="prompt")


@lru_cache(maxsize=4096)  # it is asked for each frame
def _refusal(kind: str, typed: str, reads_only_english: bool) -> str | None:
    text = _QUOTED.sub("_", plain_text(typed)).lower()
    shown = " ".join(typed.split())[:80]
    if reads_only_english and is_foreign(text):
        return f'"{shown}" {_NOT_ENGLISH}'
    return f'"{shown}" {_NOT_YES_OR_NO}' if kind == "yes_no" and _is_open_question(text) else None


def _is_open_question(text: str) -> bool:
    """Returns whether some clause asks for more than yes or no, and none asks for just that."""
    if len(text.split()) < 2:
        return False
    is_open = False
    for written in _CLAUSE_BREAK.split(text):
        clause = _POLITENESS.sub("", " ".join(written.split()), count=1)
        if _OPEN_OPENING.match(clause) or _EITHER_OR.search(clause):
            is_open = True
        elif _YES_NO_OPENING.match(clause) or ASKS_FOR_YES.search(clause):
            return False
    return is_open
