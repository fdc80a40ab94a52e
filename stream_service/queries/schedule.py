"""When a rule is armed: the spans of its `during` and its `modes`, read as people type them."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator

ModeName = Literal["home", "away", "night"]
MODES: tuple[ModeName, ...] = get_args(ModeName)

_DAY, _WEEK = 24 * 60, 7 * 24 * 60  # in minutes
_MOST_SPANS, _LONGEST_TEXT = 64, 4000
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {"weekday": "mon-fri", "weekend": "sat,sun", "daily": "mon-sun", "every day": "mon-sun"}
_DASH = re.compile(r" ?(?:[-\u2010-\u2015\u2212]+|\b(?:to|until|through)\b) ?")
_HOURS = re.compile(r"(\d[\d:.h]{0,9}(?: ?[ap]\.?m\.?)?-\d[\d:.h]{0,9}(?: ?[ap]\.?m\.?)?)")
_TIME = re.compile(r"(\d\d?)(?:[:.h]?(\d\d)(?::00)?|h)? ?(?:([ap])\.?m\.?)?")
_FORM = "write a span as 22:00-06:00, or with days as mon-fri 09:00-17:00"


class Span(NamedTuple):
    """Hours of the local clock on some days. If they pass midnight, the days are those of their start."""

    days: str  # such as "mon-wed,sat", or "" for every day
    start: int  # in minutes from midnight
    end: int

    def __str__(self) -> str:
        hours = "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (self.start, self.end))
        return f"{self.days} {hours}".strip()

    def minutes(self) -> Iterator[int]:
        """Yields its minutes of the week, counted from Monday's midnight."""
        for days in (self.days or "mon-sun").split(","):
            first, last = _day(days[:3]), _day(days[-3:])
            for day in range(first, first + (last - first) % 7 + 1):
                start = day * _DAY + self.start
                yield from (m % _WEEK for m in range(start, start + ((self.end - self.start) % _DAY or _DAY)))


@lru_cache(maxsize=1024)
def weekly_minutes(during: tuple[str, ...]) -> bytes:
    """Returns a byte for each minute of the week, which is 1 inside these spans."""
    week = bytearray(_WEEK)
    for minute in (minute for text in during for span in _spans(text) for minute in span.minutes()):
        week[minute] = 1
    return bytes(week)


def _read_during(written: Any) -> list[str] | None:
    """Returns the spans in their clean form, or None if there are none. Raises ValueError."""
    texts = _as_list(written, _FORM)
    entries = [entry.strip() for text in texts for entry in re.split(r"[;\n]", text) if entry.strip()]
    spans: list[Span] = []
    for entry, following in zip(entries, [*entries[1:], ""], strict=False):
        try:
            spans += _spans(entry)
            if not re.search(r"\d", entry) and re.match(
                r"[A-Za-z].*\d", following
            ):  # YAML splits [sat,sun 9-17]
                raise ValueError(f"add its hours, such as 00:00-24:00, or quote it with {following[:80]!r}")
        except ValueError as error:
            raise ValueError(f"the span {entry[:80]!r} cannot be used: {error}") from None
    if len(spans) > _MOST_SPANS:
        raise ValueError(f"must have at most {_MOST_SPANS} spans")
    return list(dict.fromkeys(map(str, spans))) or None


def _spans(entry: str) -> list[Span]:
    text = _DASH.sub("-", " ".join(unicodedata.normalize("NFKC", entry).lower().split()))
    *parts, rest = _HOURS.split(text)  # days and hours in turn
    if not parts and _days(rest):
        parts = [rest, "00:00-24:00"]
    elif len(parts) == 2 and not parts[0] and not rest.strip().startswith(","):
        parts[0] = rest
    elif not parts or rest.strip(" ,."):
        raise ValueError(_FORM)
    spans = [Span(_days(days), *_hours(hours)) for days, hours in zip(parts[::2], parts[1::2], strict=True)]
    if any(earlier.days for at, span in enumerate(spans) if not span.days for earlier in spans[:at]):
        raise ValueError(
            "repeat the days before its later hours, or put a ; there if those are for every day"
        )
    return spans


def _days(text: str) -> str:
    if re.search(r"\d", text):
        raise ValueError(_FORM)
    for group, days in _DAY_GROUPS.items():
        text = re.sub(rf"\b{group}s?\b", days, text)
    words = (
        word for word in re.split(r"[ ,:/&+]", text.replace(".", "")) if word not in ("", "and", "on", "from")
    )
    return ",".join("-".join(_DAYS[_day(day)][:3] for day in word.split("-", 1)) for word in words)


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 2 and f"{name}s".startswith(word):
            return number
    raise ValueError(f"{word[:40]!r} is no day; use mon, tue, wed, thu, fri, sat or sun")


def _hours(text: str) -> tuple[int, int]:
    start, end = map(_minute, times := text.split("-"))
    is_twelve_hour = [time.rstrip(".").endswith("m") for time in times]
    # "9-5" and "9:00-5:00" are more likely office hours than twenty of them.
    may_lack_pm = (
        not any(is_twelve_hour) and 60 <= end < start < 13 * 60 and re.match(r"[1-9](\D|$)", times[1])
    )
    if may_lack_pm or len(set(is_twelve_hour)) > 1:
        raise ValueError("give both times by the 24-hour clock, as in 09:00-17:00, or both with am or pm")
    start, end = start % _DAY, end or _DAY
    if start == end:
        raise ValueError("it ends when it starts; a whole day is 00:00-24:00")
    return start, end


def _minute(text: str) -> int:
    if found := _TIME.fullmatch(text):
        hour, minute, half = int(found[1]), int(found[2] or 0), found[3]
        if minute < 60 and half and 1 <= hour <= 12:
            return (hour % 12 + 12 * (half == "p")) * 60 + minute
        if minute < 60 and not half and hour * 60 + minute <= _DAY:
            return hour * 60 + minute
    raise ValueError(f"{text[:40]!r} is no time of day")


def read_mode(written: Any) -> ModeName:
    """Returns a mode, in whatever case it was typed. Raises ValueError."""
    for mode in MODES:
        if isinstance(written, str) and written.strip().lower() == mode:
            return mode
    raise ValueError(f"there is no mode {str(written)[:80]!r}; use home, away or night")


def _read_modes(written: Any) -> list[ModeName] | None:
    texts = _as_list(written, "write modes as [away, night]")
    given = {read_mode(word) for text in texts for word in re.findall(r"[^\s,;]+", text)}
    return [mode for mode in MODES if mode in given] or None


def _as_list(written: Any, form: str) -> list[str]:
    texts = written if isinstance(written, list) else [written]
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"{str(text)[:80]} is not text; {form}")
    if len(texts) + sum(map(len, texts)) > _LONGEST_TEXT:
        raise ValueError(f"must be at most {_LONGEST_TEXT:,} characters")
    return texts


During = Annotated[list[str] | None, BeforeValidator(_read_during)]
Modes = Annotated[list[ModeName] | None, BeforeValidator(_read_modes)]
Mode = Annotated[ModeName, BeforeValidator(read_mode)]
