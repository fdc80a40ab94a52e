"""`vlmstream watch`: prints what the function `watch` yields."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from stream_service.cli.hosting import until_signal
from stream_service.cli.outcome import Exit, inform
from stream_service.tasks import first_to_end
from stream_service.watching.library import Watch, watch
from stream_service.watching.output import Event, QueryFailed


def print_events(source: str, queries: list[Any] | None, **settings: Any) -> int:
    events = watch(source, queries, on_progress=inform, **settings)
    return consume(events, lambda event: print(json.dumps(event), flush=True))


def consume(events: Watch, take: Callable[[Event], None]) -> int:
    """Gives each event to `take` until the run ends or a signal comes, and returns the exit code."""

    async def take_all() -> int:
        try:
            async for event in events:
                take(event)
        except QueryFailed as error:
            inform(f"error: {error}")
            return Exit.BAD_INPUT if error.code in ("bad_query", "model_failed") else Exit.FAILED
        return Exit.DONE

    exit_code = asyncio.run(first_to_end(until_signal(), take_all()))
    for event in events.rest():  # a camera's run can only be cut short
        take(event)
    return exit_code
