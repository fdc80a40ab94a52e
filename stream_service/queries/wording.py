"""Turns a prompt as a person typed it into the text that a model is given.

A small model says yes to most questions unless it is told to answer yes or no, so it is always told. The one
form that does better without is "Is there a cat in this image?", and every question that means this becomes
it. `benchmarks/wording.py` measures both. Text in another language keeps its words and its punctuation.
"""

import re
import unicodedata

from stream_service.queries.presence import thing_asked_for

AUXILIARY = (
    r"(?:(?:is|are|was|were|does|do(?! not)|did|has|have|had|could|would|should)(?:n['\u2019]t)?|can|will)"
)
ASKS_FOR_YES = re.compile(r"\byes\b.{1,8}\bno\b|\b(?:answer|reply|say) (?:with )?yes\b", re.IGNORECASE)

# Soft hyphen, zero-width space, word joiner and byte order mark. The zero-width joiners are part of spelling.
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")

# The Latin mark, and those of CJK scripts, Arabic, Armenian and Ethiopic. Greek ends in a semicolon.
_QUESTION_MARK = re.compile("[?\uff1f\u061f\u055e\u1367]|[\u0370-\u03ff] ?;")
_LOOSE_MARK = re.compile("(?<=[A-Za-z0-9\"')]) ?[?\uff1f][?\uff1f!.]*(?=\\s|$)")  # as in "cat ??"
_SENTENCE_BREAK = re.compile(r"(?<=[.!:])\s+|\n\s*")
_FULL_STOPS = ".!:\u3002\uff01\u0964\u06d4"

_OPENING = re.compile(  # the start of an English question
    rf"(?:{AUXILIARY}|(?:what|which|who|where|how)(?:['\u2019]s)?|whose|why)\s", re.IGNORECASE
)
_INSTRUCTION = r"(?:(?:please )?(?:answer|reply) (?:with )?)?yes(?: or |/)no"
_OWN_INSTRUCTION = re.compile(rf"^{_INSTRUCTION}[.:,?] |[ (]{{1,2}}{_INSTRUCTION}[.?)]*$", re.IGNORECASE)
_ENGLISH_WORD = re.compile(r"\b(?:the|this|there|any|anyone|anybody)\b", re.IGNORECASE)


def plain_text(typed: str) -> str:
    """Returns the text with ordinary spaces and line ends, composed accents, and nothing invisible."""
    text = _ODD_SPACE.sub(" ", _INVISIBLE.sub("", typed.replace("\r\n", "\n")))
    return unicodedata.normalize("NFC", text).strip() or typed


def question(typed: str) -> str:
    """Returns a prompt with the capital and the question mark that an English question should have."""
    text = re.sub(r"[ \t]+", " ", plain_text(typed))
    if _OPENING.match(text):
        text = text.capitalize() if text.isupper() else text[0].upper() + text[1:]
    if _OPENING.match(text) or _ENGLISH_WORD.search(text):
        text = _LOOSE_MARK.sub("?", text)
    if not _QUESTION_MARK.search(text) and _OPENING.match(_SENTENCE_BREAK.split(text)[-1]):
        return text.rstrip(" .!") + "?"
    return text


def yes_no_question(typed: str) -> str:
    """Returns a prompt that a model will answer with yes or no, also for a statement or a bare name."""
    text = question(typed)
    match thing_asked_for(_OWN_INSTRUCTION.sub("", text)):
        case thing, "":
            return f"Is there {thing} in this image?"
        case thing, detail:
            text = f"Is there {thing} {detail}?"
    return text if ASKS_FOR_YES.search(text) else _followed_by(text, "Answer yes or no.")


def _followed_by(text: str, instruction: str) -> str:
    has_ending = text[-1] in _FULL_STOPS or _QUESTION_MARK.search(text[-2:])
    return f"{text}{'' if has_ending else '.'} {instruction}"
