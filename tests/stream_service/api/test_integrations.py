"""Requests in the shapes that Frigate, LLM Vision and Open WebUI build, and the limits on calls."""

import base64
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx
import moondream
import openai
import pytest
import uvicorn
from fastapi import FastAPI

from engine import Result, Token
from stream_service.api.calls import exchange_opener
from stream_service.api.errors import install_error_handlers
from stream_service.api.moondream import moondream_routes
from stream_service.api.openai import openai_routes
from stream_service.api.roles import ROLE
from stream_service.app.backend import Health
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.settings.load import load_settings
from stream_service.settings.model import Settings
from tests.support import integrations
from tests.support.hand_driven import INFO
from tests.support.pictures import encode, flat
from tests.support.waiting import wait_for

DEFAULTS = Path(__file__).parents[3] / "configs/default.yaml"


def url(level):
    return f"data:image/png;base64,{base64.b64encode(encode(flat(level))).decode()}"


@pytest.fixture
def client(fake_server):
    with openai.OpenAI(base_url=f"{fake_server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def test_frigate_reads_the_context_and_gets_a_review_of_a_minute(client):
    (model,) = client.models.list()
    assert model.max_model_len == 8192
    reply = client.chat.completions.create(**integrations.frigate(model.id, [url(n) for n in range(60)]))
    assert json.loads(reply.choices[0].message.content) == {"level": 59}


def test_llm_vision_gets_a_description_and_a_title(fake_server):
    replies = [
        fake_server.http.post("/v1/chat/completions", json=b) for b in integrations.llm_vision([url(7)] * 3)
    ]
    assert [r.json()["choices"][0]["message"]["content"] for r in replies] == ["level 7", "level 0"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tool_choice": "auto"},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}},
        {"extra_body": {"reasoning": {"enabled": False}}, "reasoning_effort": "low"},
    ],
)
def test_open_webui_gets_text_although_it_offers_tools(client, options):
    chunks = list(client.chat.completions.create(**integrations.open_webui(url(9)), **options))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == "level 9"


class ScriptedBackend:
    """A backend whose calls give these events. It keeps the last branch that was asked."""

    def __init__(self, limits, *events):
        self.limits, self._events = limits, events or [Result(request="r", branch=0, finish="stop")]
        self.app = FastAPI()
        opener = exchange_opener(self, Settings())
        self.app.include_router(openai_routes(self, opener, "m"))
        self.app.include_router(moondream_routes(self, opener))
        install_error_handlers(self.app)

    @contextmanager
    def call(self):
        events = iter(self._events)

        async def ask(parts, branch, model, session):
            self.branch = branch

        async def next_event():
            if isinstance(event := next(events), InputError):
                raise event
            return event

        yield SimpleNamespace(ask=ask, next_event=next_event)

    async def post(self, route, body):
        def as_owner(scope, receive, send):
            return self.app(scope | {ROLE: "owner"}, receive, send)

        async with httpx.AsyncClient(transport=httpx.ASGITransport(as_owner)) as http:
            return await http.post(f"http://localhost/v1/{route}", json=body)


def chat(*lengths, images=0):
    messages = [{"role": "user", "content": "x" * length} for length in lengths]
    shown = [{"type": "image_url", "image_url": url(0)}] * images
    return "chat/completions", {"messages": [*messages, {"role": "user", "content": shown}]}


@pytest.mark.parametrize("file", [None, DEFAULTS], ids=["no file", "default.yaml"])
@pytest.mark.parametrize(
    ("settings", "allowed", "refused", "limit"),
    [
        ({}, chat(32_000, 32_000), chat(32_000, 32_001), "max_call_chars"),
        ({}, ("query", {"question": "x" * 64_000}), ("query", {"question": "x" * 64_001}), "max_call_chars"),
        ({}, chat(images=64), chat(images=65), "max_call_images"),
        ({"max_call_images": 70}, chat(images=70), chat(images=71), "max_call_images"),
        ({"max_prompt_chars": 10}, chat(64_000), chat(64_001), "max_call_chars"),
        ({"max_images": 1}, chat(images=64), chat(images=65), "max_call_images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_calls_have_their_own_limits(file, settings, allowed, refused, limit):
    backend = ScriptedBackend(load_settings(file, **settings))
    assert (await backend.post(*allowed)).is_success
    assert f"({limit})" in (await backend.post(*refused)).json()["error"]["message"]


@pytest.mark.parametrize(("asked", "ceiling"), [(None, 100), (4096, 100), (7, 7)])
async def test_a_calls_ceiling_is_the_lower_of_its_own_and_the_setting(asked, ceiling):
    backend, (route, body) = ScriptedBackend(Limits(max_tokens=100)), chat(1)
    for call in [
        (route, body | {"max_completion_tokens": asked}),
        ("query", {"question": "x", "settings": {"max_tokens": asked}}),
    ]:
        assert (await backend.post(*call)).is_success
        assert (backend.branch.max_tokens, backend.branch.fit_context) == (ceiling, True)


@pytest.mark.parametrize(("kv_tokens", "length"), [(131_072, 8192), (6000, 3000), (None, None)])
async def test_the_listed_context_is_what_a_call_can_use(kv_tokens, length):
    backend = ScriptedBackend(Limits())
    backend.health = lambda: Health(kv_tokens and replace(INFO, context=8192, kv_tokens=kv_tokens))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(backend.app)) as http:
        assert (await http.get("http://localhost/v1/models")).json()["data"][0]["max_model_len"] == length


def test_both_clients_raise_when_a_stream_fails_midway():
    token, failure = Token(request="r", branch=0, text="A"), InputError("engine_failed", "the engine stopped")
    server = uvicorn.Server(uvicorn.Config(ScriptedBackend(Limits(), token, failure).app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            wait_for(lambda: server.started)
            chunks = moondream.vl(endpoint=address).query(question="Hi", stream=True)["answer"]
            assert next(chunks) == "A"
            with pytest.raises(ValueError, match="Failed to parse"):
                next(chunks)
            with pytest.raises(httpx.RemoteProtocolError):
                httpx.post(f"{address}/query", json={"question": "Hi", "stream": True})
            with (
                openai.OpenAI(base_url=address, api_key="unused") as client,
                pytest.raises(openai.APIError, match="the engine stopped"),
            ):
                list(client.chat.completions.create(model="m", **chat(1)[1], stream=True))
        finally:
            server.should_exit = True
            thread.join()
