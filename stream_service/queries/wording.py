"""Turns a prompt as a person typed it into the text that a model is given.

Small models are sensitive to form: without its question mark, a yes/no question is answered at random.
Only English is reworded. Any other text keeps its words and its own punctuation.
"""

import re
import unicodedata

_ANSWER_YES_OR_NO = "Answer yes or no."

# Soft hyphen, zero-width space, word joiner and byte order mark. The zero-width joiners are part of spelling.
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")

# The Latin mark, and those of CJK scripts, Arabic, Armenian and Ethiopic. Greek ends in a semicolon.
_QUESTION_MARK = re.compile("[?\uff1f\u061f\u055e\u1367]|[\u0370-\u03ff] ?;")
_LOOSE_MARK = re.compile("(?<=[A-Za-z0-9\"')]) ?[?\uff1f][?\uff1f!.]*(?=\\s|$)")  # as in "cat ??"
_SENTENCE_BREAK = re.compile(r"(?<=[.!:])\s+|\n\s*")
_FULL_STOPS = ".!:\u3002\uff01\u0964\u06d4"

_OPENING = re.compile(  # the start of an English question
    r"(?:(?:is|are|was|were|does|do(?! not)|did|has|have|had|could|would|should)(?:n['\u2019]t)?|can|will"
    r"|(?:what|which|who|where|how)(?:['\u2019]s)?|whose|why)\s",
    re.IGNORECASE,
)
_ENGLISH_WORD = re.compile(r"\b(?:the|this|there|any|anyone|anybody)\b", re.IGNORECASE)
_NAME = re.compile(r"(?P<article>(?:an?|the|any) )?(?P<name>[a-z][a-z-]+(?: [a-z][a-z-]+)?)[.?]?")
_NOT_IN_A_NAME = re.compile(r"\b(?:is|are|it|there|here|no|not|\w*(?:some|any|every|no)(?:one|body|thing))\b")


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
    if about_name := _question_about_name(text):
        return about_name
    if _QUESTION_MARK.search(text) or re.search(r"\byes\b.{1,8}\bno\b", text, re.IGNORECASE):
        return text
    return f"{text}{'' if text[-1] in _FULL_STOPS else '.'} {_ANSWER_YES_OR_NO}"


def _question_about_name(text: str) -> str | None:
    """Returns whether the thing is in the image, as a question, if the text is a name of one or two words."""
    found = _NAME.fullmatch(text.lower())
    if not found or _OPENING.match(text) or _NOT_IN_A_NAME.search(name := found["name"]):
        return None
    if text.endswith("?") and " " in name and not found["article"]:
        return None  # it may be a whole question, such as "Door open?" or "Regnet es?"
    if re.search(r"(?:[^siu]s|people|children|\bmen|women)$", name):
        return f"Are there any {name} in this image?"
    return f"Is there {'an' if name[0] in 'aeiou' else 'a'} {name} in this image?"
