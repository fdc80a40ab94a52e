"""The labelled questions of `vlmstream eval`: reading their file, and comparing an answer with its label."""

import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from pydantic import ConfigDict, Field

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.limits import Limits
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import parse_stream
from stream_service.validation import Document, Integer, Number, parse_json, validate

_HOW_MANY = re.compile(r"\bhow\s+many\b", re.I)
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_NUMBERS = {word: number for number, word in enumerate(_WORDS.split())} | {"no": 0, "none": 0}
_COUNT_TOKENS = 16
_ACCENT_FORMS: Final = ("NFC", "NFD")
_YES_OR_COUNT = ("0", "1", "0.0", "1.0")  # the question decides which these are


class _Line(Document):
    """One line of the file, as it was written."""

    model_config = ConfigDict(extra="ignore")

    photo: str
    answer: Any
    question: str | None = None
    choices: list[Any] | None = None
    detect: str | None = None  # the name of an object whose boxes are counted
    min_score: Number | None = None

    @property
    def is_number(self) -> bool:
        """Whether the answer is a number that cannot stand for yes or no."""
        return bool(re.fullmatch(r"-?[\d.]+", str(self.answer))) and str(self.answer) not in _YES_OR_COUNT


class _YesNo(Document):
    answer: bool


class _Count(Document):
    answer: Integer = Field(ge=0)


@dataclass(frozen=True)
class Question:
    photo: str
    query: dict[str, Any]
    label: bool | str | int

    def mistake(self, result: ResultEvent) -> str | None:
        """Describes what is wrong with a result, or returns None if it agrees with the label."""
        kind, value, probability = result["kind"], result["value"], result["probability"]
        answer = len(value) if kind == "detect" else _number_in(value) if kind == "ask" else value
        if answer == self.label:
            return None
        if kind == "yes_no" and probability is not None:
            return f"yes: {probability:.2f}"
        return f"{value if answer is None else answer!r}, not {self.label!r}"


def _number_in(text: str) -> int | None:
    for word in re.findall(r"\d+|[a-z]+", text.lower()):
        if word.isdecimal() or word in _NUMBERS:
            return int(word) if word.isdecimal() else _NUMBERS[word]
    return None


def read_questions(folder: Path, limits: Limits) -> list[Question]:
    """Returns the questions in a folder's questions.jsonl. Raises InputError, which names the line."""
    file, data = folder / "questions.jsonl", (folder / "questions.jsonl").read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError("bad_source", f"{file} is not UTF-8: {error.reason} at byte {error.start}") from None
    lines, questions, number = {}, [], 0
    try:
        for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
            if written.strip():
                lines[number] = validate(_Line, parse_json(written, "bad_source"), "bad_source")
        counted = {line.question for line in lines.values() if line.is_number and line.choices is None}
        for number in lines:
            questions.append(_question(lines[number], lines[number].question in counted, folder, limits))
    except InputError as error:
        raise InputError(error.code, f"{file}, line {number}: {error}") from None
    if not questions:
        raise InputError("bad_source", f"{file} holds no questions")
    return questions


def _question(line: _Line, is_count: bool, folder: Path, limits: Limits) -> Question:
    query, label = _query_and_label(line, is_count)
    check_wording(parse_stream({"queries": [query]}, limits).queries[0], None)
    # A Mac may have stored the accents of a file's name, or of this text, as separate characters.
    names = [line.photo, *(unicodedata.normalize(form, line.photo) for form in _ACCENT_FORMS)]
    if not (name := next((name for name in names if (folder / name).is_file()), None)):
        raise InputError("bad_source", f"there is no photo {folder / line.photo}")
    photo = folder / name
    limits.enforce("max_image_bytes", photo.stat().st_size, f"bytes in {photo}")
    return Question(name, query, label)


def _query_and_label(line: _Line, is_count: bool) -> tuple[dict[str, Any], bool | str | int]:
    answer = {"answer": line.answer}
    if line.detect is not None:
        query = {"kind": "detect", "prompt": line.detect, "min_score": line.min_score, "max_objects": 1000}
        return query, validate(_Count, answer, "bad_source").answer
    if line.question is None:
        raise InputError("bad_source", "it needs a `question`, or `detect` with the name of what to count")
    if line.choices is not None:
        choices = [str(choice).strip() for choice in line.choices]
        typed = str(line.answer).strip()
        alike = [choice for choice in choices if choice.casefold() == typed.casefold()]
        if not alike:
            raise InputError("bad_source", f"the answer {typed[:80]!r} is not one of its choices")
        return {
            "kind": "choice",
            "prompt": line.question,
            "choices": choices,
        }, typed if typed in alike else alike[0]
    is_digit = str(line.answer) in _YES_OR_COUNT
    if is_count or (is_digit and _HOW_MANY.search(line.question)):
        query = {"kind": "ask", "prompt": line.question, "max_tokens": _COUNT_TOKENS}
        return query, validate(_Count, answer, "bad_source").answer
    try:
        return {"kind": "yes_no", "prompt": line.question}, validate(_YesNo, answer, "bad_source").answer
    except InputError:
        message = (
            f"the answer {str(line.answer)[:80]!r} is not true, false or a count, and there are no `choices`"
        )
        raise InputError("bad_source", message) from None
