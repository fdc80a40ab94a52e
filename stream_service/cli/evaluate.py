"""`vlmstream eval`: how many labelled yes/no questions about a folder of photos come out right."""

import asyncio
from pathlib import Path

from pydantic import ConfigDict

from engine.process.parent import EngineProcess
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, inform
from stream_service.errors import InputError
from stream_service.events import ErrorEvent, ResultEvent
from stream_service.limits import Limits
from stream_service.queries.spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.streams.manager import StreamManager
from stream_service.validation import Document, parse_json, validate


class Question(Document):
    model_config = ConfigDict(extra="ignore")

    photo: str
    question: str
    answer: bool

    @property
    def query(self) -> dict[str, str]:
        return {"kind": "yes_no", "prompt": self.question}


def evaluate(settings: Settings, folder: Path, min_correct: int) -> int:
    questions = read_questions(folder, settings)
    by_photo: dict[str, list[Question]] = {}
    for question in questions:
        by_photo.setdefault(question.photo, []).append(question)

    async def work(streams: StreamManager, engine: EngineProcess) -> int:
        info = await wait_until_ready(engine)
        correct = 0
        for photo, asked in by_photo.items():
            for first in range(0, len(asked), settings.max_queries):
                batch = asked[first : first + settings.max_queries]
                for question, event in zip(batch, await _ask(streams, folder / photo, batch), strict=True):
                    if event["type"] == "error":
                        inform(f"error: {photo}: {event['message']}")
                        return Exit.BAD_INPUT if event["code"] == "bad_query" else Exit.FAILED
                    if event["value"] == question.answer:
                        correct += 1
                    else:
                        print(f"wrong: {photo}: {question.question} (yes: {event['probability']:.2f})")
        notes = [info.model, info.dtype, *(info.shortcuts or ["exact"])]
        notes += ["random weights"] * info.random_weights
        print(f"{correct} of {len(questions)} right ({', '.join(notes)})")
        return Exit.DONE if correct >= min_correct else Exit.TARGET_MISSED

    return host(settings, work)


async def _ask(
    streams: StreamManager, photo: Path, questions: list[Question]
) -> list[ResultEvent | ErrorEvent]:
    """For each question, its result or its error."""
    with streams.connect("eval") as connection:
        connection.set_queries([question.query | {"id": str(n)} for n, question in enumerate(questions)])
        connection.push_image(await asyncio.to_thread(photo.read_bytes), can_wait=True)
        await connection.settled()
        events = [e for e in connection.events.take_all() if e["type"] == "result" or e["type"] == "error"]
    for event in events:
        if event["type"] == "error" and "query" not in event:
            raise InputError("bad_frame", f"{photo}: {event['message']}")
    return sorted(events, key=lambda event: int(event["query"]))


def read_questions(folder: Path, limits: Limits) -> list[Question]:
    file = folder / "questions.jsonl"
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError("bad_source", f"{file} is not UTF-8: {error.reason} at byte {error.start}") from None
    questions = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                questions.append(_parse_question(line, folder, limits))
        except InputError as error:
            raise InputError(error.code, f"{file}, line {number}: {error}") from None
    if not questions:
        raise InputError("bad_source", f"{file} holds no questions")
    return questions


def _parse_question(line: str, folder: Path, limits: Limits) -> Question:
    question = validate(Question, parse_json(line, "bad_source"), "bad_source")
    parse_stream({"queries": [question.query]}, limits)
    photo = folder / question.photo
    if not photo.is_file():
        raise InputError("bad_source", f"there is no photo {photo}")
    limits.enforce("max_image_bytes", photo.stat().st_size, f"bytes in {photo}")
    return question
