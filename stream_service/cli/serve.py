"""`vlmstream serve`."""

import asyncio

from engine.process.parent import EngineProcess
from stream_service.api.app import create_app
from stream_service.api.guard import is_loopback
from stream_service.api.server import address_of, bind, serve_on
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, say
from stream_service.scheduling.hub import Hub
from stream_service.settings.model import Settings


def serve(settings: Settings) -> int:
    async def work(hub: Hub, engine: EngineProcess) -> int:
        for stream_id, spec in settings.streams.items():
            hub.put(stream_id, spec)
        say(f"Open {address_of(listener)}")
        if not is_loopback(settings.host):
            say(f"warning: with --no-auth, anyone who reaches {settings.host} can use every stream")
        async with asyncio.TaskGroup() as group:
            group.create_task(wait_until_ready(engine))
            await serve_on(listener, create_app(settings, hub, engine), settings)
        return Exit.DONE

    with bind(settings) as listener:
        return host(settings, work, exit_on_signal=Exit.DONE)
