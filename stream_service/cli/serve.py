"""`vlmstream serve`: checks the settings, starts the models here or on Ray, and serves the API."""

import asyncio
import gc
import ipaddress
import socket
import ssl
import sys
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, aclosing, closing, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import segno

from stream_service.api.app import create_app
from stream_service.api.guard import is_loopback
from stream_service.api.key import check_viewer_key
from stream_service.api.server import bind, serve_on
from stream_service.app.backend import Backend, LocalBackend
from stream_service.app.front import Front
from stream_service.app.memory import release_memory_after_removals
from stream_service.app.models import Models
from stream_service.cli.hosting import follow_loading, until_signal
from stream_service.cli.outcome import Exit, inform
from stream_service.cluster.launch import replica_starters
from stream_service.errors import InputError
from stream_service.logs import log_as_a_service
from stream_service.queries.stream_spec import StreamSpec, parse_stream
from stream_service.settings.lan import lan_address, with_lan_files
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.folder import open_store
from stream_service.system import run_service, share_one_heap
from stream_service.tasks import first_to_end

Run = Callable[[Backend], Coroutine[Any, Any, int]]


def serve(settings: Settings, sources: list[dict[str, object]]) -> int:
    share_one_heap()
    streams = _streams(settings, sources)
    _check_access(settings)
    if settings.replicas and not settings.ray:
        raise InputError("bad_settings", "--replicas needs --ray; `--ray local` starts Ray on this machine")
    log_as_a_service()

    with bind(settings) as server_socket, ExitStack() as stack:
        bound, port = server_socket.getsockname()[:2]
        address = bound
        if is_everywhere := ipaddress.ip_address(bound).is_unspecified:
            address = lan_address() if settings.lan else "::1" if ":" in bound else "127.0.0.1"
        given_key = settings.api_key
        settings = settings.model_copy(update={"port": port})
        database = stack.enter_context(open_store(settings))
        if settings.lan:
            settings = with_lan_files(settings, address)
        check_viewer_key(settings)
        links = _url(settings, lan_address() if is_everywhere and ":" not in bound else address)
        with closing(AlertStore(database, settings, links)) as alerts:
            front = Front(settings, alerts, links)
            run = partial(_run, settings, streams, server_socket, front)
            with replica_starters(settings, bound) if settings.ray else nullcontext() as starters:
                _announce(settings, address, show_key=not given_key)
                work = (
                    _on_ray(settings, starters, front, run)
                    if starters
                    else _in_this_process(settings, bound, front, run)
                )
                return run_service(first_to_end(until_signal(Exit.DONE), work))


async def _in_this_process(settings: Settings, bound: str, front: Front, run: Run) -> int:
    models = Models(settings)
    node = models.node(bound, front.alerts, front.listeners, front.indexer.remember)
    node.counts.tallies.update(front.counts.tallies)
    front.mode.follow(node.monitor.arming.set_mode)
    async with aclosing(front), aclosing(node):
        return await first_to_end(node.run(), models.run(), run(LocalBackend(node, models.default)))


async def _on_ray(settings: Settings, starters: list[Callable[[], Any]], front: Front, run: Run) -> int:
    from stream_service.cluster.backend import ClusterBackend

    cluster = ClusterBackend(starters, front, settings)

    async def run_when_gathered() -> int:
        inform(f"Waiting for Ray to start replicas: {len(starters)}")
        await cluster.gather()
        return await run(cluster)

    async with aclosing(front), aclosing(cluster):
        return await first_to_end(cluster.run(), run_when_gathered())


async def _run(
    settings: Settings,
    streams: dict[str, StreamSpec],
    server_socket: socket.socket,
    front: Front,
    backend: Backend,
) -> int:
    await front.start_streams(backend, streams)
    app = create_app(settings, backend, front)
    async with asyncio.TaskGroup() as group:
        group.create_task(follow_loading(settings.model, backend.health))
        group.create_task(release_memory_after_removals(front.streams.summaries.keys))
        for job in front.jobs(backend):
            group.create_task(job)
        gc.freeze()  # a full collection over all that was imported would show in the latency's tail
        await serve_on(server_socket, app, settings)
    return Exit.DONE


def _streams(settings: Settings, sources: list[dict[str, object]]) -> dict[str, StreamSpec]:
    streams = dict(settings.streams)
    free_ids = (name for number in count(1) if (name := f"source-{number}") not in streams)
    for source in sources:
        streams[next(free_ids)] = parse_stream(source | {"queries": [{"kind": "caption"}]}, settings)
    settings.enforce("max_streams", len(streams), "streams")
    for stream_id, spec in streams.items():
        if (origin := spec.origin) and origin.scheme == "file" and not Path(origin.location).exists():
            raise InputError("bad_source", f"the source of {stream_id!r}: there is no file {origin.shown}")
    return streams


def _exposure(settings: Settings) -> str | None:
    """Returns what lets other machines reach the service, if anything does."""
    if not is_loopback(settings.bind_host):
        return settings.bind_host
    return "the proxy at public_url" if settings.public_url else None


def _check_access(settings: Settings) -> None:
    if settings.no_auth and settings.api_key:
        raise InputError("bad_settings", "--no-auth and an API key exclude each other: drop one")
    if (exposure := _exposure(settings)) and not (settings.api_key or settings.lan or settings.no_auth):
        message = f"{exposure} is open to a network: set VLMSTREAM_API_KEY, or use --lan or --no-auth"
        raise InputError("bad_settings", message)
    if settings.tls_key and not settings.tls_cert:
        raise InputError("bad_settings", "--tls-key needs --tls-cert")
    if settings.tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, "")
        except OSError as error:
            files = " and ".join(str(file) for file in (settings.tls_cert, settings.tls_key) if file)
            message = f"{files} must hold a PEM certificate and its unencrypted key: {error.strerror}"
            raise InputError("bad_settings", message) from None


def _url(settings: Settings, address: str) -> str:
    name = f"[{address}]" if ":" in address else address
    return settings.public_url or f"{'https' if settings.tls_cert else 'http'}://{name}:{settings.port}"


def _announce(settings: Settings, address: str, *, show_key: bool) -> None:
    """Prints the page's address. A generated key goes in its fragment, which browsers send to no server."""
    url = _url(settings, address)
    if settings.api_key and show_key:
        url += f"/#key={quote(settings.api_key.get_secret_value(), safe='')}"
    inform(f"Open {url}")
    if settings.lan:
        segno.make(url, micro=False).terminal(sys.stderr, compact=sys.stderr.encoding.lower() == "utf-8")
        inform(
            "Scan this with a phone on the same network. A browser warns once of a self-signed certificate."
        )
    if settings.no_auth and (exposure := _exposure(settings)):
        inform(f"warning: with --no-auth, anyone who reaches {exposure} can see and use every stream")
