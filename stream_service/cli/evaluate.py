"""`vlmstream eval`: counts the right answers to labelled questions about a folder of photos."""

import asyncio
from pathlib import Path

from engine import EngineInfo
from engine.process.parent import EngineProcess
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, inform
from stream_service.cli.questions import LabelledQuestion, read_questions
from stream_service.errors import InputError
from stream_service.events import ErrorEvent, ResultEvent
from stream_service.settings.model import Settings
from stream_service.streams.manager import StreamManager


def evaluate(settings: Settings, folder: Path, min_correct: int) -> int:
    questions = read_questions(folder, settings)
    by_photo: dict[str, list[LabelledQuestion]] = {}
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
                        is_bad_input = event["code"] in ("bad_query", "model_failed")
                        return Exit.BAD_INPUT if is_bad_input else Exit.FAILED
                    if mistake := question.mistake(event):
                        print(f"wrong: {photo}: {question.query['prompt']} ({mistake})")
                    else:
                        correct += 1
        mode = (info.shortcuts or ["exact"]) if isinstance(info, EngineInfo) else [info.runner]
        notes = [info.model, info.dtype, *mode]
        notes += ["random weights"] * info.random_weights
        print(f"{correct} of {len(questions)} right ({', '.join(notes)})")
        return Exit.DONE if correct >= min_correct else Exit.TARGET_MISSED

    return host(settings, work)


async def _ask(
    streams: StreamManager, photo: Path, questions: list[LabelledQuestion]
) -> list[ResultEvent | ErrorEvent]:
    """Returns each question's result or error, in their order."""
    with streams.connect("eval") as connection:
        connection.set_queries([question.query | {"id": str(n)} for n, question in enumerate(questions)])
        connection.push_image(await asyncio.to_thread(photo.read_bytes), can_wait=True)
        await connection.settled()
        events = [e for e in connection.events.take_all() if e["type"] == "result" or e["type"] == "error"]
    for event in events:
        if event["type"] == "error" and "query" not in event:
            raise InputError("bad_frame", f"{photo}: {event['message']}")
    return sorted(events, key=lambda event: int(event["query"]))
