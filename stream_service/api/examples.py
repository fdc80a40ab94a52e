"""`/v1/streams/{id}/queries/{query}/examples`: teaches a query."""

from dataclasses import replace
from typing import Any, Self

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import model_validator

from stream_service.api.calls import image_in
from stream_service.api.transfer import read_json
from stream_service.app.backend import Backend
from stream_service.app.example_editor import ExampleEditor
from stream_service.queries.examples import PICTURE
from stream_service.validation import Document, Id, Integer, validate

_NO_STORE = {"Cache-Control": "no-store"}


class NewExample(Document):
    """A value, and the image that it is for. That is by default the frame of the newest result."""

    value: Any
    image_url: str | None = None
    alert: Id | None = None
    frame: Integer | None = None
    object: Integer | None = None  # for a query with `each`: the id of the object whose crop it is

    @model_validator(mode="after")
    def _check_one_image(self) -> Self:
        if len(self.model_fields_set - {"object"}) > 2:
            raise ValueError("give only one of image_url, alert and frame")
        if self.object is not None and (self.image_url or self.alert):
            raise ValueError("object names one in a frame; an image_url or an alert needs none")
        return self


class Cropping(Document):
    """The parameters of `GET .../frames/{frame}`."""

    object: Integer | None = None


class Clearing(Document):
    """The parameters of `DELETE .../examples`."""

    unused: bool = False


def example_routes(backend: Backend, editor: ExampleEditor) -> APIRouter:
    router = APIRouter(prefix="/v1/streams/{stream_id}/queries/{query_id}")

    @router.post("/examples")
    async def add_example(stream_id: str, query_id: str, request: Request) -> Response:
        new = await read_json(request, NewExample, backend.limits)

        async def image() -> bytes:
            if new.image_url is None:
                return await backend.answered_frame(stream_id, query_id, new.frame, True, new.object)
            view = replace(PICTURE, mask=editor.mask_for(stream_id, query_id))
            return await image_in(new.image_url, "image_url", backend.limits).jpeg(view)

        if new.alert:
            example = await editor.add_alert(stream_id, query_id, new.value, new.alert)
        else:
            example = await editor.add(stream_id, query_id, new.value, image, replaces=new.frame is not None)
        return JSONResponse(example, 201, {"Location": example["picture"]})

    @router.get("/examples")
    async def list_examples(stream_id: str, query_id: str) -> Response:
        return JSONResponse(await editor.describe(stream_id, query_id), headers=_NO_STORE)

    @router.delete("/examples")
    async def clear_examples(stream_id: str, query_id: str, request: Request) -> Response:
        only_unused = validate(Clearing, dict(request.query_params), "bad_request").unused
        await (editor.remove_unused if only_unused else editor.remove)(stream_id, query_id)
        return Response(status_code=204)

    @router.post("/examples/keep")
    async def keep_examples(stream_id: str, query_id: str) -> Response:
        await editor.keep(stream_id, query_id)
        return await list_examples(stream_id, query_id)

    @router.get("/examples/{example_id}")
    async def example_image(stream_id: str, query_id: str, example_id: str) -> Response:
        jpeg = editor.find(stream_id, query_id, example_id).jpeg
        return Response(jpeg, headers={"Cache-Control": "private, no-cache"}, media_type="image/jpeg")

    @router.delete("/examples/{example_id}")
    async def remove_example(stream_id: str, query_id: str, example_id: str) -> Response:
        await editor.remove(stream_id, query_id, example_id)
        return Response(status_code=204)

    @router.get("/frames/{frame:int}")
    async def frame_image(stream_id: str, query_id: str, frame: int, request: Request) -> Response:
        track = validate(Cropping, dict(request.query_params), "bad_request").object
        jpeg = await backend.answered_frame(stream_id, query_id, frame, False, track)
        return Response(jpeg, headers=_NO_STORE, media_type="image/jpeg")

    everything = APIRouter()
    everything.include_router(router)

    @everything.get("/v1/examples")
    async def list_taught_queries() -> Response:
        return JSONResponse({"queries": editor.describe_all()}, headers=_NO_STORE)

    return everything
