"""A stand-in for an OpenAI-compatible server on loopback, which replies as a test tells it to."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

HOLD = object()  # as a reply or a chunk: send nothing more, and wait for the caller to leave


def completion(text, finish="stop", tokens=None, **message):
    """`tokens` has a mapping of tokens to probabilities for each position. The first is the one written."""
    logprobs = tokens and {
        "content": [
            {
                "token": next(iter(top)),
                "top_logprobs": [{"token": token, "logprob": math.log(p)} for token, p in top.items()],
            }
            for top in tokens
        ]
    }
    choice = {"message": {"content": text, **message}, "finish_reason": finish, "logprobs": logprobs}
    return {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 2}}


def chunks(*pieces, finish="stop", field="content"):
    deltas = [{"choices": [{"delta": {field: piece}}]} for piece in pieces]
    return deltas + [{"choices": [{"delta": {}, "finish_reason": finish}]}] * bool(finish)


def refusal(status, message="", **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): v for name, v in headers.items()}


@contextmanager
def chat_server(respond, port=0):
    """Yields its `url` and its `calls`.

    `respond(body)` returns a completion, a list of chunks, bytes, `HOLD`, or (status, body, headers).
    """
    calls = []

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append(call := SimpleNamespace(body=body, headers=self.headers, path=self.path, left=False))
            reply = respond(body)
            status, reply, headers = reply if isinstance(reply, tuple) else (200, reply, {})
            is_stream = isinstance(reply, list)
            if reply is not HOLD:
                self.send_response(status)
                self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
            for part in reply if is_stream else [reply]:
                if part is HOLD:
                    call.left = self.rfile.read(1) == b""
                    return
                data = part if isinstance(part, bytes) else json.dumps(part).encode()
                self.wfile.write(b": a comment\r\ndata: " + data + b"\r\n\r\n" if is_stream else data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.handle_error = lambda *_: None  # a caller that has given up
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/v1", calls=calls)
        finally:
            server.shutdown()
