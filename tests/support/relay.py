"""A TCP relay on loopback, whose link a test can stall."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Link:
    url: str = ""
    is_stalled: bool = False


@contextmanager
def relay(url):
    """Yields a link to this address. A WebSocket that loses bytes in a stall stays silent for good."""

    def forward(source, target, is_socket):
        has_lost_bytes = False
        with suppress(OSError):
            while data := source.recv(65536):
                if b"Upgrade: websocket" in data:
                    is_socket.set()
                has_lost_bytes = link.is_stalled or (has_lost_bytes and is_socket.is_set())
                if not has_lost_bytes:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", urlsplit(url).port)) as service,
            ):
                is_socket = threading.Event()
                threading.Thread(target=forward, args=[service, self.request, is_socket], daemon=True).start()
                forward(self.request, service, is_socket)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        link = Link(f"http://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield link
        finally:
            server.shutdown()
