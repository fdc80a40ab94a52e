"""Moondream's routes: query, caption, detect and point."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, Field, field_validator

from engine import Boxes, Branch, Event, Points, Token
from engine.request import CaptionLength, Locate
from stream_service.api.calls import Body, Exchange, Opener, Sampling
from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.queries.answers import CAPTION_PROMPTS, places
from stream_service.scheduling.calls import Part
from stream_service.sources.views import Crop
from stream_service.validation import Integer


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


NonEmptyText = Annotated[str, AfterValidator(_check_text)]


class TaskSettings(Sampling):
    max_objects: Integer | None = Field(default=None, ge=1)


class Task(Body):
    """The fields that all of Moondream's requests share."""

    image_url: str | None = None
    stream: bool = False
    settings: TaskSettings = TaskSettings()
    reasoning: Any = None
    spatial_refs: Any = None

    @field_validator("reasoning", "spatial_refs")
    @classmethod
    def _refuse(cls, value: Any) -> None:
        if value:
            raise ValueError("this is not supported; leave it out")

    def parts(self, exchange: Exchange) -> list[Part]:
        return [] if self.image_url is None else [exchange.image(self.image_url, "image_url")]


class QueryTask(Task):
    question: NonEmptyText


class CaptionTask(Task):
    image_url: str
    length: CaptionLength = "normal"


class LocateTask(Task):
    image_url: str
    object: NonEmptyText


def _chunks(event: Event) -> list[Any]:
    return [{"chunk": event.text} if isinstance(event, Token) else {"completed": True}]


async def _generate(exchange: Exchange, task: Task, branch: Branch, field: str) -> Response:
    """Replies with text: in chunks if the task asks for that, and otherwise whole, under `field`."""
    if task.stream:
        return await exchange.stream(task.parts(exchange), branch, _chunks, abort=True)
    result = await exchange.answer(task.parts(exchange), branch)
    return JSONResponse({"request_id": result.request, field: result.text, "finish_reason": result.finish})


async def _locate(exchange: Exchange, kind: type[Locate], field: str) -> Response:
    """Replies with an object's boxes or points, under `field`."""
    task = await exchange.read(LocateTask)
    constraint = kind(max_objects=task.settings.max_objects or Locate.max_objects)
    name = exchange.checked_text(task.object.strip(), "object")
    branch = Branch(name, constraint=constraint, fit_context=True)
    result = await exchange.answer(task.parts(exchange), branch)
    return JSONResponse({"request_id": result.request, field: places(result, Crop())})


def moondream_routes(backend: Backend, opener: Opener) -> APIRouter:
    router, opened = APIRouter(prefix="/v1"), Depends(opener)

    @router.post("/query")
    async def query(exchange: Annotated[Exchange, opened]) -> Response:
        task = await exchange.read(QueryTask)
        branch = task.settings.branch(exchange.checked_text(task.question, "question"), backend.limits)
        return await _generate(exchange, task, branch, "answer")

    @router.post("/caption")
    async def caption(exchange: Annotated[Exchange, opened]) -> Response:
        task = await exchange.read(CaptionTask)
        branch = task.settings.branch(CAPTION_PROMPTS[task.length], backend.limits, caption=task.length)
        return await _generate(exchange, task, branch, "caption")

    @router.post("/detect")
    async def detect(exchange: Annotated[Exchange, opened]) -> Response:
        return await _locate(exchange, Boxes, "objects")

    @router.post("/point")
    async def point(exchange: Annotated[Exchange, opened]) -> Response:
        return await _locate(exchange, Points, "points")

    @router.post("/segment")
    async def segment(exchange: Annotated[Exchange, opened]) -> Response:
        await exchange.read(Body)
        raise InputError("bad_request", "segmentation is not supported; /v1/detect gives boxes")

    return router
