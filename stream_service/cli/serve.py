"""`vlmstream serve`."""

import asyncio
import gc
import ipaddress
import logging
import socket
import ssl
import sys
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import quote

import segno

from engine.process.parent import EngineProcess
from stream_service.alerts.archive import Archive
from stream_service.alerts.folder import open_store
from stream_service.alerts.home_assistant import HomeAssistant
from stream_service.alerts.webhooks import WebhookSender
from stream_service.api.app import create_app
from stream_service.api.guard import is_loopback
from stream_service.api.server import bind, serve_on
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, say
from stream_service.errors import InputError
from stream_service.queries.spec import StreamSpec, parse_stream
from stream_service.scheduling.hub import Hub
from stream_service.scheduling.roster import Roster
from stream_service.settings.lan import lan_address, with_lan_files
from stream_service.settings.model import Settings


def serve(settings: Settings, sources: list[str]) -> int:
    streams = _streams(settings, sources)
    _check_access(settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s: %(message)s", datefmt="%F %T", force=True)
    for package in ("stream_service", "engine"):
        logging.getLogger(package).setLevel(logging.INFO)

    with bind(settings) as listener:
        bound, port = listener.getsockname()[:2]
        address = bound
        if is_everywhere := ipaddress.ip_address(bound).is_unspecified:
            address = lan_address() if settings.lan else "::1" if ":" in bound else "127.0.0.1"
        given_key = settings.api_key
        settings = (with_lan_files(settings, address) if settings.lan else settings).model_copy(
            update={"port": port}
        )
        links = _url(settings, lan_address() if is_everywhere and ":" not in bound else address)
        with open_store(settings) as store, closing(Archive(store, settings, links)) as archive:
            home = HomeAssistant(settings.mqtt, links) if settings.mqtt else None
            work = partial(_work, settings, streams, listener, archive, home)
            _announce(settings, address, show_key=not given_key)
            roster = Roster(archive, home)
            return host(
                settings, work, address=bound, exit_on_signal=Exit.DONE, keeper=archive, roster=roster
            )


async def _work(
    settings: Settings,
    streams: dict[str, StreamSpec],
    listener: socket.socket,
    archive: Archive,
    home: HomeAssistant | None,
    hub: Hub,
    engine: EngineProcess,
) -> int:
    for stream_id, spec in streams.items():
        hub.put(stream_id, spec, from_settings=True)
    hub.restore()
    app = create_app(settings, hub, engine, archive)
    async with asyncio.TaskGroup() as group:
        group.create_task(wait_until_ready(engine))
        group.create_task(archive.keep_within_limits())
        for webhook in settings.webhooks:
            group.create_task(WebhookSender(webhook, archive).run())
        if home:
            group.create_task(home.broker.run(lambda: engine.info is not None))
        gc.freeze()  # a full collection over all that was imported would show in the latency's tail
        await serve_on(listener, app, settings)
    return Exit.DONE


def _streams(settings: Settings, sources: list[str]) -> dict[str, StreamSpec]:
    streams = dict(settings.streams)
    free_ids = (name for number in count(1) if (name := f"source-{number}") not in streams)
    for source in sources:
        streams[next(free_ids)] = parse_stream({"source": source, "queries": [{"kind": "caption"}]}, settings)
    settings.enforce("max_streams", len(streams), "streams")
    for stream_id, spec in streams.items():
        if (origin := spec.origin) and origin.scheme == "file" and not Path(origin.location).exists():
            raise InputError("bad_source", f"the source of {stream_id!r}: there is no file {origin.shown}")
    return streams


def _check_access(settings: Settings) -> None:
    if settings.no_auth and settings.api_key:
        raise InputError("bad_settings", "--no-auth and an API key exclude each other: drop one")
    if not (is_loopback(settings.bind_host) or settings.api_key or settings.lan or settings.no_auth):
        message = (
            f"{settings.bind_host} is open to a network: set VLMSTREAM_API_KEY, or use --lan or --no-auth"
        )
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
    """A key that the user gave is never printed. One in a fragment is sent to no server."""
    url = _url(settings, address)
    if settings.api_key and show_key:
        url += f"/#key={quote(settings.api_key.get_secret_value(), safe='')}"
    say(f"Open {url}")
    if settings.lan:
        segno.make(url, micro=False).terminal(sys.stderr, compact=sys.stderr.encoding.lower() == "utf-8")
        say("Scan this with a phone on the same network. A browser warns once of a self-signed certificate.")
    if settings.no_auth and not is_loopback(settings.bind_host):
        say(f"warning: with --no-auth, anyone who reaches {settings.bind_host} can see and use every stream")
