"""OpenAI's chat route, and its list of models."""

import time
import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response
from fastapi.responses import JSONResponse
from pydantic import AliasChoices, Field, field_validator

from engine import Event, Json, Result, Role, Token
from engine.config import ModelInfo
from stream_service.api.calls import Body, Exchange, Opener, Sampling
from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.schemas import check_user_schema, off_loop
from stream_service.scheduling.calls import Part
from stream_service.validation import Integer

# Fields that are refused, each with advice. Ignoring one would give the caller the wrong kind of answer.
_UNSUPPORTED = {
    "logprobs": "a stream's yes_no and choice queries give probabilities",
    "logit_bias": "limit the answer with response_format",
    "audio": "answers are text",
}
# A conversation that began with another model may hold its tools' output, which is shown as the user's text.
_ROLES = {
    "system": Role("system"),
    "developer": Role("system"),
    "user": Role("user"),
    "assistant": Role("assistant"),
    "tool": Role("user"),
}


class ContentPart(Body):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: str = ""

    @field_validator("image_url", mode="before", json_schema_input_type=str | dict[str, Any])
    @classmethod
    def _unwrap(cls, image: Any) -> Any:
        return image.get("url") if isinstance(image, dict) else image


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[ContentPart] = Field(default_factory=list, max_length=256, fail_fast=True)

    @property
    def length(self) -> int:
        """The number of characters in its text."""
        return sum(len(part.text) for part in self.content)

    @field_validator("content", mode="before", json_schema_input_type=str | list[ContentPart] | None)
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class NamedSchema(Body):
    json_schema: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    async def constraint(self, limits: Limits) -> Json | None:
        if self.type != "json_schema":
            return Json({"type": "object"}) if self.type == "json_object" else None
        param = "response_format.json_schema.schema"
        if self.json_schema is None:
            raise InputError("bad_request", f"{param} is missing", param=param)
        await off_loop(check_user_schema, self.json_schema.json_schema, limits, param)
        return Json(self.json_schema.json_schema)


class StreamOptions(Body):
    include_usage: bool = False


class Chat(Sampling):
    """The body of a chat completion request."""

    model: Any = None  # a name that the settings do not have means the default model
    messages: list[ChatMessage] = Field(min_length=1, max_length=1024, fail_fast=True)
    max_tokens: Integer | None = Field(
        default=None, ge=1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    stop: list[Annotated[str, Field(max_length=256)]] = Field(default_factory=list, max_length=16)
    response_format: ResponseFormat = ResponseFormat()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Integer = 1
    tools: Any = None  # ignored, since a model that is offered tools may answer in text
    functions: Any = None  # the older name of `tools`
    tool_choice: Any = None
    function_call: Any = None  # the older name of `tool_choice`
    logprobs: Any = None
    logit_bias: Any = None
    audio: Any = None
    reasoning: Any = None

    @field_validator("stop", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("n")
    @classmethod
    def _only_one(cls, n: int) -> int:
        if n != 1:
            raise ValueError("only 1 is supported; send a request for each answer")
        return n

    @field_validator("tool_choice", "function_call")
    @classmethod
    def _refuse_required_tool(cls, choice: Any) -> None:
        match choice:
            case "auto" | "none" | {"allowed_tools": {"mode": "auto"}}:
                return
        raise ValueError("a required tool is not supported; use 'auto', or ask for JSON with response_format")

    @field_validator("reasoning")
    @classmethod
    def _refuse_required_reasoning(cls, reasoning: Any) -> None:
        """Ignores a mapping of preferences, but refuses Moondream's `true`, which asks for the reasoning."""
        if reasoning and not isinstance(reasoning, dict):
            raise ValueError("this is not supported; leave it out")

    @field_validator(*_UNSUPPORTED)
    @classmethod
    def _refuse(cls, value: Any, field: Any) -> None:
        if value:
            raise ValueError(f"this is not supported; {_UNSUPPORTED[field.field_name]}")

    def parts(self, exchange: Exchange, limits: Limits) -> list[Part]:
        """Returns the conversation as roles, texts and images. Raises InputError."""
        images = sum(part.type == "image_url" for message in self.messages for part in message.content)
        limits.enforce("max_call_images", images, "images in the request", param="messages")
        limits.enforce("max_messages", len(self.messages), "messages in the request", param="messages")
        characters = sum(message.length for message in self.messages)
        limits.enforce("max_call_chars", characters, "characters in messages", param="messages")
        by_path = {f"messages[{number}].content": message for number, message in enumerate(self.messages)}
        parts: list[Part] = []
        for path, message in by_path.items():
            parts.append(_ROLES[message.role])
            for index, part in enumerate(message.content):
                is_text = part.type == "text"
                parts.append(part.text if is_text else exchange.image(part.image_url, f"{path}[{index}]"))
        return parts


class _Reply:
    """Formats one answer as OpenAI does, either whole or in chunks."""

    def __init__(self, model: str, *, with_usage: bool) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._with_usage = with_usage
        self._begun = False

    def whole(self, result: Result) -> dict[str, Any]:
        message = {"role": "assistant", "content": result.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": result.finish}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(result)}

    def chunks(self, event: Event) -> list[Any]:
        chunks: list[Any] = [] if self._begun else [self._chunk({"role": "assistant", "content": ""})]
        self._begun = True
        if isinstance(event, Token):
            return [*chunks, self._chunk({"content": event.text})]
        usage = [self._chunk({}) | {"choices": [], "usage": _usage(event)}] * self._with_usage
        return [*chunks, self._chunk({}, event.finish), *usage, "[DONE]"]

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        usage = {"usage": None} if self._with_usage else {}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice], **usage}


def _usage(result: Result) -> dict[str, int]:
    prompt, completion = result.prompt_tokens, len(result.tokens)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _call_context(info: ModelInfo | None) -> int | None:
    """Returns the model's context, or the calls' half of the KV pool if that is less. None is unknown."""
    if not (info and info.context):
        return None
    return min(info.context, info.kv_tokens // 2) if info.kv_tokens else info.context


def openai_routes(backend: Backend, opener: Opener, model: str, named: Mapping[str, str] = {}) -> APIRouter:
    """`model` is the default model's id. `named` maps the name of each other chat model to its id."""
    router, started, opened = APIRouter(prefix="/v1"), int(time.time()), Depends(opener)

    @router.get("/models")
    async def models() -> dict[str, Any]:
        health, entry = backend.health(), {"object": "model", "created": started, "owned_by": "vlmstream"}
        infos = {each.name: each.info for each in health.models}
        listed = [(model, health.info), *((name, infos.get(name)) for name in named)]
        data = [{"id": name, **entry, "max_model_len": _call_context(info)} for name, info in listed]
        return {"object": "list", "data": data}

    @router.post("/chat/completions")
    async def complete(exchange: Annotated[Exchange, opened]) -> Response:
        chat = await exchange.read(Chat)
        constraint = await chat.response_format.constraint(backend.limits)
        stop = [text for text in chat.stop if text and not constraint]  # JSON that is cut short is of no use
        branch = chat.branch("", backend.limits, constraint=constraint, stop=stop)
        parts = chat.parts(exchange, backend.limits)
        exchange.model = next((name for name in named if name == chat.model), None)
        reply = _Reply(named.get(exchange.model or "", model), with_usage=chat.stream_options.include_usage)
        if chat.stream:
            return await exchange.stream(parts, branch, reply.chunks)
        return JSONResponse(reply.whole(await exchange.answer(parts, branch)))

    return router
