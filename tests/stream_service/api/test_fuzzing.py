"""Damaged messages, bodies and files give an answer or a refusal. `--fuzz N` runs N of each."""

import base64
import json
import random
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import psutil
import pytest
import yaml

from stream_service.errors import InputError
from stream_service.settings.load import load_queries, load_settings
from tests.support.mutations import damaged_json, garbled, mutated
from tests.support.oracle import noise
from tests.support.pictures import encode
from tests.support.service import next_event, read_until, set_queries

PICTURE = encode(noise(0))
IMAGE = f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"
SAMPLING = {"max_tokens": 3, "temperature": 0.5, "top_p": 0.9, "seed": 1}
SCHEMA = {"type": "object", "properties": {"a": {"enum": ["x", 1]}, "b": {"type": "string", "maxLength": 3}}}
RULE = {"equals": "a", "min_probability": 0.1, "for_s": 0, "clear_s": 0, "cooldown_s": 1}
QUERIES = [
    {"id": "a", "kind": "ask", "prompt": "What?", "frames": 2, "span_s": 1, **SAMPLING},
    {"kind": "yes_no", "prompt": "Is it?", "max_fps": 500, "crop": {"x_min": 0.5, "y_max": 0.9}},
    {"kind": "choice", "prompt": "Which?", "choices": ["a", "b"], "temperature": 1, "alert": RULE},
    {"kind": "json", "prompt": "What?", "schema": SCHEMA, "max_tokens": 3, "alert": {"equals": {"a": "x"}}},
    {"kind": "detect", "prompt": "cat", "max_objects": 2, "min_score": 0.5, "alert": {"min_count": 1}},
]
PARTS = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": IMAGE}}]
CHAT = {
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PARTS}],
    **SAMPLING,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
BODIES = [
    ("PUT", "streams/fuzzed", {"source": "rtsp://127.0.0.1:1/a", "username": "u", "password": "p"}),
    ("PUT", "streams/fuzzed", {"change_gate": True, "queries": QUERIES}),
    (
        "POST",
        "chat/completions",
        CHAT | {"stop": ["a"], "stream": True, "stream_options": {"include_usage": True}},
    ),
    ("POST", "chat/completions", CHAT | {"response_format": FORMAT, "model": "m", "n": 1}),
    ("POST", "query", {"image_url": IMAGE, "question": "What?", "settings": SAMPLING, "stream": True}),
    ("POST", "caption", {"image_url": IMAGE, "length": "short", "settings": SAMPLING}),
    ("POST", "point", {"image_url": IMAGE, "object": "cat", "settings": {"max_objects": 2}}),
]


@pytest.fixture
def rounds(pytestconfig, server):
    engine = server.engine()
    yield map(random.Random, range(pytestconfig.getoption("fuzz")))
    assert engine.is_running() and "Traceback" not in server.log.read_text()


def test_bodies(server, rounds):
    statuses = set()
    for rng in rounds:
        method, route, body = rng.choice(BODIES)
        reply = server.http.request(method, f"/v1/{route}", content=(sent := damaged_json(body, rng)))
        assert reply.is_success or (reply.status_code == 400 and reply.json()["error"]["message"]), sent
        assert server.http.get("/v1/streams").is_success, sent
        statuses.add(reply.status_code)
    server.http.delete("/v1/streams/fuzzed")
    assert statuses == {200, 400}


def test_searches(server, rounds):
    search = {
        "stream": "a",
        "query": "b",
        "since": "2026-01-01T00:00:00Z",
        "until": 1e9,
        "q": "a b",
        "limit": 2,
    }
    for rng in rounds:
        name = rng.choice([*search, "cursor"])
        value = (
            garbled(str(search.get(name, "1.5_2")).encode(), rng)
            if rng.random() < 0.5
            else ascii(mutated(0, rng))
        )
        assert server.http.get(f"/v1/alerts?{urlencode({name: value})}").status_code in (200, 400), value


def test_messages_and_frames(server, rounds):
    codes = set()
    with server.socket("fuzzed-socket") as socket:
        for number, rng in enumerate(rounds):
            message = {"type": "queries", "queries": [rng.choice(QUERIES)]}
            socket.send(sent := damaged_json(message, rng).decode(errors="replace"))
            socket.send(PICTURE if rng.random() < 0.9 else garbled(PICTURE, rng))
            socket.send(b"")  # its error marks the end of the round
            while (event := read_until(socket, "error")[-1]).get("frame") != 2 * number + 1:
                codes.add(event["code"])
            assert codes <= {"bad_message", "bad_query", "bad_frame", "limit_exceeded"}, sent
        set_queries(socket, {"id": "last", "kind": "caption"})
        socket.send(PICTURE)
        while next_event(socket, "result")["query"] != "last":
            pass
    assert {"bad_message", "bad_query"} <= codes


def test_files(rounds, tmp_path):
    examples, loaded = [path.read_bytes() for path in sorted(Path(__file__).parents[3].glob("configs/*"))], 0
    for rng in rounds:
        example = rng.choice(examples).replace(b"${", b"$${")
        if rng.random() < 0.5:
            (file := tmp_path / "a.yaml").write_bytes(garbled(example, rng))
        else:
            (file := tmp_path / "a.json").write_text(json.dumps(mutated(yaml.safe_load(example), rng)))
        for load in (load_settings, load_queries):
            with suppress(InputError):
                loaded += bool(load(file))
    assert loaded


def png_of_zeros(side):
    """A few hundred kilobytes that would decode to gigabytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(side * (side // 8 + 1)), 1))


def over_limit_requests():
    def query(**fields):
        return "PUT", "streams/over", {"queries": [{"prompt": "What?", **fields}]}

    def chat(parts):
        return "POST", "chat/completions", {"messages": [{"role": "user", "content": parts}]}

    def image(data):
        return "POST", "caption", {"image_url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}

    deep = {}
    for _ in range(300):
        deep = {"items": deep}
    yield "max_image_pixels", *image(png_of_zeros(20_000))
    yield "max_image_bytes", *image(bytes(20_000_001))
    yield "max_call_images", *chat(PARTS[1:] * 256)
    yield "max_messages", "POST", "chat/completions", {"messages": [{"role": "user", "content": "a"}] * 1000}
    yield "max_call_chars", *chat("a" * 30_000_000)
    yield "at most 256 items", *chat(PARTS[:1] * 150_000)
    yield "max_request_bytes", *chat("a" * 2**26)
    yield "max_request_values", "POST", "query", {"question": "a", "unknown": [[]] * 10_000_000}
    yield "max_json_bytes", *query(kind="ask", prompt="a" * 2**21)
    yield "max_tokens", *query(kind="ask", max_tokens=10**9)
    yield "max_choices", *query(kind="choice", choices=[str(number) for number in range(4000)])
    yield "max_schema_depth", *query(kind="json", schema=deep)
    yield "max_schema_bytes", *query(kind="json", schema={"enum": list(range(200_000))})
    yield "max_images", *query(kind="ask", frames=10**9)
    yield "max_queries", "PUT", "streams/over", {"queries": [{"kind": "caption"}] * 90_000}


def test_input_over_a_limit_is_refused_under_a_memory_cap(server):
    """`-s` shows how long each took."""
    service = psutil.Process(server.process.pid)
    former = service.rlimit(psutil.RLIMIT_DATA)
    service.rlimit(psutil.RLIMIT_DATA, (service.memory_info().data + 256 * 2**20, former[1]))
    try:
        for limit, method, route, body in over_limit_requests():
            reply = server.http.request(method, f"/v1/{route}", content=json.dumps(body))
            print(f"{limit}: {reply.elapsed.total_seconds():.2f} s")
            assert reply.status_code == 400 and limit in reply.json()["error"]["message"], limit
    finally:
        service.rlimit(psutil.RLIMIT_DATA, former)
