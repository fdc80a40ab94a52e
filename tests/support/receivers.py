"""Where alerts go, on loopback: Mosquitto with a listener, and receivers of webhooks, ntfy and mail."""

import email
import email.policy
import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from aiosmtpd.controller import Controller
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support.waiting import wait_for


@contextmanager
def mosquitto(folder, port, password):
    """Yields a listener to all topics. The user is `home`. The broker remembers nothing from a former run."""
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    program = program or pytest.skip("needs Mosquitto: apt-get install mosquitto")
    users, settings, log = (folder / f"mosquitto.{suffix}" for suffix in ("users", "conf", "log"))
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "home", password], check=True)
    settings.write_text(f"listener {port} 127.0.0.1\npassword_file {users}\nuser root\nlog_dest stderr\n")
    with log.open("w") as file, subprocess.Popen([program, "-c", settings], stderr=file) as broker:
        try:
            wait_for(lambda: " running" in log.read_text() or broker.poll())
            with listening(port, password) as heard:
                yield heard
        finally:
            broker.kill()


@contextmanager
def listening(port, password):
    """Yields every payload so far, by topic."""
    heard, client, subscribed = {}, Client(CallbackAPIVersion.VERSION2), threading.Event()
    client.username_pw_set("home", password)
    client.on_message = lambda _, __, message: heard.setdefault(message.topic, []).append(message.payload)
    client.on_connect = lambda *_: client.subscribe("#", 1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        wait_for(subscribed.is_set)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def webhook_receiver(port, respond=lambda _: 204):
    """Yields the calls so far. `respond(event)` gives the status."""
    calls = []

    def receive(request, body):
        calls.append(call := SimpleNamespace(body=body, event=json.loads(body), headers=request.headers))
        call.status = respond(call.event)
        return call.status

    with _posts_to(port, receive):
        yield calls


@contextmanager
def ntfy_receiver(port, respond=lambda _: 200):
    """Yields the messages that it has accepted. `respond(message)` gives the status."""
    messages = []

    def receive(request, body):
        address = urlsplit(request.path)
        if address.path == "/":
            fields = json.loads(body) | {"picture": None}
        else:  # a file, with the rest in its address
            fields = dict(parse_qsl(address.query)) | {"topic": address.path[1:], "picture": body}
        if (status := respond(message := SimpleNamespace(**fields, headers=request.headers))) == 200:
            messages.append(message)
        return status

    with _posts_to(port, receive):
        yield messages


@contextmanager
def mail_receiver(port):
    """Yields the mails so far, each with its `pictures`."""
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
            mail.pictures = [p.get_content() for p in mail.walk() if p.get_content_type() == "image/jpeg"]
            mails.append(mail)
            return "250 OK"

    server = Controller(Handler(), "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        yield mails
    finally:
        server.stop()


@contextmanager
def _posts_to(port, receive):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(receive(self, self.rfile.read(int(self.headers["Content-Length"]))))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.handle_error = lambda *_: None  # a caller that has given up
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield
        finally:
            server.shutdown()
