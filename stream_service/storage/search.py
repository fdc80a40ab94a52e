"""The table `alert_search`: the words of alerts, and those that a user types, as tokens for SQLite's FTS5."""

import json
import re
import unicodedata

from stream_service.events import AlertEvent
from stream_service.storage.sqlite_file import SqliteFile

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han have no spaces, so each of their characters is a token.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u312f\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
)
# Accents, the optional vowel signs of Hebrew and Arabic, and an emoji's selector. Other marks are spelling.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\ufe0f]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"})


def tokens(text: str) -> str:
    """Returns a text's words, without case, accents or punctuation, and with one space between them."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN_LETTERS)
    return " ".join("".join(map(_spaced, plain)).split())


def _spaced(character: str) -> str:
    category = unicodedata.category(character)
    is_letter = category[0] in "LMN"
    if category == "So" or (is_letter and _UNSPACED.match(character)):
        return f" {character} "
    return character if is_letter else " "


def index_alert(file: SqliteFile, alert: AlertEvent) -> None:
    """Indexes a stored alert's ids and text. Its stream's name is left out, since that can change."""
    parts = (alert["stream"], alert["query"], alert["prompt"], alert["description"], _answer_text(alert))
    statement = (
        "INSERT OR REPLACE INTO alert_search (rowid, tokens) SELECT number, ? FROM alerts WHERE id = ?"
    )
    file.execute(statement, tokens(" ".join(filter(None, parts))), alert["id"])


def _answer_text(alert: AlertEvent) -> str | None:
    value = alert["value"]
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return value if isinstance(value, str) else None


def phrases(typed: str) -> list[str]:
    """Returns the tokens of each typed word. A phrase matches them in a row, its last as a word's start."""
    return [phrase for word in typed.split() if (phrase := tokens(word))]


def has_phrase(text: str, phrase: str) -> bool:
    """Matches as FTS5 does, for text that is not in its index."""
    return f" {phrase}" in f" {tokens(text)}"
