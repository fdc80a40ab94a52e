"""Reads which of a few options a reply gives, and how likely each was."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

from engine.runners.remote.reply import Position

_DECORATION = " \t\r\n*_`\"'\u201c\u2581\u0120"  # the last two are spaces, as some servers spell tokens
# What may follow an option. A mere space may not: "No image was sent" is not a no.
_ENDING = re.compile(r"[*_`\"'\u201d]*\s*(?:$|[.,](?!\d)|[\n!;:(<\u2013\u2014\u3001\u3002\uff0c\uff01]|- )")
_MOST_UNCLEAR = 0.05  # the share of the probability that may belong to no one option

# A model that is asked in another language often answers in it.
_YES = "Yes Ja Oui Sí Sì Sim Tak Да 是 是的 はい 네 예"
_NO = "No Nein Nee Nej Nei Non Não Nie Нет 否 不是 いいえ 아니요 아니오"
YES_OR_NO = dict.fromkeys(_YES.split(), "Yes") | dict.fromkeys(_NO.split(), "No")


def read_option(text: str, options: Collection[str]) -> str | None:
    """Returns the option with which a reply starts. Case counts only between options that differ by it."""
    if text.strip() in options:
        return text.strip()
    found = [option for option in options if _starts_with(_plain(text), _plain(option))]
    exact = text.lstrip(_DECORATION).startswith
    return max(found, key=lambda option: (len(option), exact(option)), default=None)


def starts_with_lone_word(text: str) -> bool:
    """Returns whether a reply starts as a yes or a no does in any language."""
    word = re.match(r"[^\s.,!;:*]+", plain := _plain(text))
    return bool(word and _starts_with(plain, word[0]))


def option_masses(
    text: str, positions: Sequence[Position], options: Mapping[str, str]
) -> dict[str, float] | None:
    """Returns the probability that the model gave to each option, or None if the logprobs do not tell.

    `options` has the option that each spelling stands for. It follows the reply's tokens until they fit only
    one option. Each token that the model might have written instead counts toward the one that it fits.
    """
    masses, unclear = dict.fromkeys(options.values(), 0.0), 0.0
    written, reach = "", 1.0  # the reply so far, and its probability
    for token, likeliest in _of_answer(text, positions):
        shares = [(other, reach * math.exp(min(score, 0.0))) for other, score in likeliest if score <= 1e-3]
        own = [share for other, share in shares if other == token]
        if len(shares) < 2 or not own:
            return None
        is_decided = len(_fitting(written + token, options)) <= 1 and bool(_plain(written + token))
        for other, share in shares:
            if other == token and not is_decided:
                continue
            # An end token is spelled as nothing, or as a tag.
            fitting = _fitting(written + (other or "\n"), options) if _plain(written + other) else []
            if len(fitting) == 1:
                masses[fitting[0]] += share
            elif fitting:
                unclear += share
        if is_decided:
            total = sum(masses.values())
            return masses if total > 0 and unclear <= _MOST_UNCLEAR * total else None
        written, reach = written + token, sum(own)
    return None


def _of_answer(text: str, positions: Sequence[Position]) -> Sequence[Position]:
    """Returns the positions from the answer's first. Those of the thinking may come before."""
    tokens = [re.sub("[\u2581\u0120]", " ", position.token) for position in positions]
    start, end = "".join(tokens).rfind(text.strip()), 0
    for index, token in enumerate(tokens if start >= 0 else ()):
        if (end := end + len(token)) > start:
            return positions[index:]
    return []


def _fitting(written: str, options: Mapping[str, str]) -> list[str]:
    """Returns the options that a reply may still turn out to be, once it has begun like this."""
    text = _plain(written)
    unfinished = [option for option in options if _plain(option).startswith(text)]
    return list({options[each] for each in unfinished or filter(None, [read_option(written, options)])})


def _starts_with(text: str, option: str) -> bool:
    return bool(option and text.startswith(option) and _ENDING.match(text, len(option)))


def _plain(text: str) -> str:
    return re.sub("[\u2581\u0120]", " ", text).lstrip(_DECORATION).casefold()
