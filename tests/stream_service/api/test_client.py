import asyncio
from contextlib import suppress

import cv2
import pytest
from PIL import Image

from stream_service.client import AsyncClient, Client, ClientError, ResultEvent
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, encode, looks_like
from tests.support.waiting import PATIENCE_S, wait_for

SCHEMA = {
    "type": "object",
    "properties": {"n": {"enum": [1, None]}},
    "required": ["n"],
    "additionalProperties": False,
}
QUERIES = [
    {"kind": "choice", "prompt": "Which?", "choices": ["1", "2", "3"]},
    {"kind": "json", "prompt": "Say.", "schema": SCHEMA},
    {"id": "cut", "kind": "json", "prompt": "Say.", "schema": SCHEMA, "max_tokens": 2},
    {"kind": "detect", "prompt": "cat", "crop": {"x_min": 0.5, "y_max": 0.25}},
    {"kind": "point", "prompt": "cat", "max_objects": 1},
    {"kind": "caption", "frames": 2, "span_s": 600},
]


def test_every_kind_comes_back_typed(server):
    with Client(server.url, "kinds", QUERIES) as client:
        assert "caption" not in client.ask(QUARTERS, PATIENCE_S)  # its window has one frame
        frame, results = client.push(QUARTERS), client.results(PATIENCE_S)
        answers = {result["query"]: result for result in (next(results) for _ in QUERIES)}
        assert server.stream("kinds")["queries"][1] == {"id": "json", **QUERIES[1]}
    for result in answers.values():
        assert ResultEvent.__required_keys__ <= result.keys() <= ResultEvent.__annotations__.keys()
    choice = answers["choice"]
    assert (
        choice["probability"]
        == choice["probabilities"][choice["value"]]
        == max(choice["probabilities"].values())
    )
    assert answers["json"]["value"] in ({"n": 1}, {"n": None})
    assert (answers["cut"]["value"], answers["cut"]["finish"]) == (None, "length")
    assert answers["detect"]["value"] and all(
        b["x_min"] >= 0.5 and b["y_max"] <= 0.25 for b in answers["detect"]["value"]
    )
    assert [set(point) for point in answers["point"]["value"]] == [{"label", "x", "y"}]
    assert (frame, answers["caption"]["frames"]) == (1, [0, 1])


def test_every_form_of_a_frame_arrives_upright(server, tmp_path):
    exif, file = Image.Exif(), tmp_path / "turned.png"
    exif[0x0112] = 3
    file.write_bytes(encode(QUARTERS[::-1, ::-1], exif=exif))
    with (
        Client(f"{server.url}/", "forms", [{"kind": "caption"}], tokens=True) as client,
        Image.open(file) as image,
    ):
        for index, frame in enumerate([QUARTERS, image, file, str(file), file.read_bytes()]):
            assert client.push(frame) == index == next(client.results(PATIENCE_S))["frame"]
            assert looks_like(server.snapshot("forms"), QUARTERS)
        client.push(QUARTERS)
        assert next(iter(client))["type"] == "token"
        server.http.delete("/v1/streams/forms")
        assert list(client)[-1]["state"] == "ended"
        with pytest.raises(ClientError, match="closed"):
            client.push(QUARTERS)


def test_errors_carry_their_code(server):
    with Client(server.url, "wrong", [{"kind": "ocr"}]) as client, pytest.raises(ClientError) as refusal:
        next(client.results(PATIENCE_S))
    assert refusal.value.code == "bad_query"
    with pytest.raises(ClientError, match="cannot connect"):
        Client(f"http://127.0.0.1:{free_port()}", "a")


YES_NO = {"kind": "yes_no", "prompt": "Is it?"}


def test_ask_returns_each_frames_own_results_without_the_queries_that_are_held_back(server):
    rule = {"alert": {"min_probability": 0}}
    queries = [YES_NO | rule, {"kind": "caption", "max_tokens": 3}, YES_NO | {"id": "rare", "max_fps": 0.001}]
    with Client(server.url, "asking", queries) as client:
        answers = [client.ask(QUARTERS, PATIENCE_S) for _ in range(3)]
        assert [{query: result["frame"] for query, result in each.items()} for each in answers] == [
            {"yes_no": 0, "caption": 0, "rare": 0},
            {"yes_no": 1, "caption": 1},
            {"yes_no": 2, "caption": 2},
        ]
        assert (
            next(event for event in client.events(PATIENCE_S) if event["type"] != "status")["type"] == "alert"
        )
        with pytest.raises(ClientError, match="not an image"):
            client.ask(b"text", PATIENCE_S)
        client.set_queries([])
        assert client.ask(QUARTERS, PATIENCE_S) == {}


def test_results_go_on_after_an_error_and_after_a_timeout(server):
    with Client(server.url, "going-on", [YES_NO]) as client:
        results = client.results(0.05)
        with pytest.raises(TimeoutError):
            next(results)

        def next_result():
            with suppress(TimeoutError):
                return next(results)

        client.push(b"text")
        with pytest.raises(ClientError, match="not an image"):
            wait_for(next_result)
        assert client.push(QUARTERS) == wait_for(next_result)["frame"] == 1


def test_opencvs_frames_keep_their_colours(server):
    with Client(server.url, "bgr", [YES_NO]) as client:
        for pixels in (QUARTERS[..., ::-1], cv2.cvtColor(QUARTERS, cv2.COLOR_RGB2BGRA)):
            assert client.ask(pixels, PATIENCE_S, bgr=True)
            assert looks_like(server.snapshot("bgr"), QUARTERS)


def test_what_is_no_frame_is_named_and_takes_no_number(server):
    wrong = [(None, "is None"), ((True, QUARTERS), "not tuple"), (QUARTERS / 255, "not float64")]
    wrong += [(QUARTERS.transpose(2, 0, 1), r"not uint8 \[3, "), (QUARTERS[:0], r"not uint8 \[0, ")]
    with Client(server.url, "no-frames") as client:
        for frame, cause in wrong:
            with pytest.raises(ClientError, match=cause):
                client.push(frame)
        assert client.push(QUARTERS) == 0


async def test_the_async_client_asks_in_turn_and_reads_on_after_an_error_or_a_timeout(server):
    async with AsyncClient(server.url, "async", [YES_NO]) as client:
        answers = await asyncio.gather(
            *(client.ask(QUARTERS[..., ::-1], PATIENCE_S, bgr=True) for _ in "abc")
        )
        assert [each["yes_no"]["frame"] for each in answers] == [0, 1, 2]
        assert looks_like(server.snapshot("async"), QUARTERS)
        with pytest.raises(TimeoutError):
            await anext(client.results(0.05))
        results = client.results(PATIENCE_S)
        await client.push(b"text")
        with pytest.raises(ClientError, match="not an image"):
            await anext(results)
        assert await client.push(QUARTERS) == (await anext(results))["frame"] == 4
        server.http.delete("/v1/streams/async")
        assert [event async for event in client][-1]["state"] == "ended"
        with pytest.raises(ClientError, match="closed"):
            await client.push(QUARTERS)
    with pytest.raises(ClientError, match="cannot connect"):
        await AsyncClient(f"http://127.0.0.1:{free_port()}", "a")


async def test_without_create_an_unknown_stream_is_refused(server):
    with pytest.raises(ClientError, match="there is no stream 'dor'") as refusal:
        Client(server.url, "dor", [YES_NO], create=False)
    assert refusal.value.code == "not_found"
    with pytest.raises(ClientError, match="there is no stream 'dor'"):
        await AsyncClient(server.url, "dor", create=False)
    with server.put("gate"), Client(server.url, "gate", create=False) as client:
        assert next(client.events(PATIENCE_S))["type"] == "status"
        async with AsyncClient(server.url, "gate", create=False) as other:
            assert "q" in await other.ask(QUARTERS, PATIENCE_S)
