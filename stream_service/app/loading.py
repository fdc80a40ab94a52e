"""Tells a user how far the default model has loaded."""

import asyncio
from collections.abc import Callable

from engine.config import ModelInfo
from stream_service.app.backend import Health


async def report_loading(
    model: str, health: Callable[[], Health], inform: Callable[[str], None]
) -> ModelInfo:
    """Waits until the model is ready, and gives `inform` a line for each tenth of its download."""
    inform(f"Loading {model}")
    tenths_shown = -1
    while (info := health().info) is None:
        done, total = health().progress.done_bytes, health().progress.total_bytes
        if total and 10 * done // total > tenths_shown:
            tenths_shown = 10 * done // total
            inform(f"Downloading: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")
        await asyncio.sleep(0.05)
    weights = ", with random weights: answers mean nothing" if info.random_weights else ""
    is_remote = info.runner == "remote"
    where = "a remote server, which frames are sent to" if is_remote else f"{info.device} in {info.dtype}"
    inform(f"Ready on {where}{weights}")
    return info
