"""The remote runner, against a stand-in for each way in which real servers reply."""

import asyncio
import base64
import io
import json
import socket
import time
from contextlib import ExitStack, closing
from email.utils import formatdate
from urllib.parse import quote

import numpy as np
import psutil
import pytest
from PIL import Image

from engine import Boxes, Branch, Choice, Json, Picture, Request, Role, Token, YesNo
from engine.process.parent import ModelProcess
from engine.runners.remote import client
from engine.runners.remote import server as server_module
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.dialect import THINKING_TOKENS
from engine.runners.remote.runner import RemoteRunner
from tests.support.chat_server import HOLD, chat_server, chunks, completion, refusal
from tests.support.waiting import until, wait_for

KEY = 'sk-9f/8+e"7<d6c5b4a'
FRAME = np.full((90, 160, 3), (200, 30, 30), np.uint8)
LIVE = Picture(FRAME, live=True)
YES_NO = Branch("Is anyone there?", constraint=YesNo(measure=True))
TEXT = Branch("What is there?", max_tokens=4)
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}
JSON = Branch("How many?", constraint=Json(SCHEMA))


@pytest.fixture
def connect(monkeypatch):
    """Returns a runner and its server. The server gives the replies in turn, and repeats the last."""
    monkeypatch.setattr(server_module, "FIRST_PAUSE_S", 0.001)
    with ExitStack() as stack:

        def connect(*replies, **options):
            waiting = list(replies)

            def respond(body):
                reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
                return reply(body) if callable(reply) else reply

            server = stack.enter_context(chat_server(respond))
            config = RemoteConfig(**{"url": server.url, "model": "big", "api_key": KEY} | options)
            return stack.enter_context(closing(RemoteRunner(config))), server

        yield connect


def ask(runner, branch, picture=FRAME):
    """Returns the result, after checking that the tokens join to its text."""
    runner.submit(Request([picture], [branch]))
    events = []
    while runner.busy:
        events += runner.tick()
    assert "".join(token.text for token in events[:-1]) == events[-1].text
    return events[-1]


def test_a_call_has_the_conversation_and_frames_of_a_bounded_size(connect):
    runner, server = connect(chunks("A", " cat"), max_edge=80)
    prefix = [Role("system"), "Be ", "brief.", Role("user"), FRAME, "and", FRAME[:20, :30]]
    branch = Branch("What?", temperature=0.5, top_p=0.9, seed=4, stop=["dog"])
    (result,) = runner.generate(Request(prefix, [branch]))
    assert (result.text, result.finish, len(result.tokens)) == ("A cat", "stop", 2)
    (call,) = server.calls
    assert (call.path, call.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    system, user = call.body.pop("messages")
    assert system == {"role": "system", "content": "Be brief."}
    assert [part.get("text") for part in user["content"]] == [None, "and", None, "What?"]
    urls = [part["image_url"]["url"].removeprefix("data:image/jpeg;base64,") for part in user["content"][::2]]
    images = [Image.open(io.BytesIO(base64.b64decode(url))) for url in urls]
    assert [(image.format, image.size) for image in images] == [("JPEG", (80, 45)), ("JPEG", (30, 20))]
    assert images[0].getpixel((5, 5)) == pytest.approx((200, 30, 30), abs=3)
    sampling = {"max_tokens": 32, "temperature": 0.5, "top_p": 0.9, "seed": 4}
    assert call.body == {
        "model": "big",
        "stream": True,
        "stream_options": {"include_usage": True},
        **sampling,
    }


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_usual_forms_of_an_address(path):
    with chat_server(lambda _: completion("No")) as server:
        url = f"{server.url.removesuffix('/v1')}{path}?api-version=1"
        with closing(RemoteRunner(RemoteConfig(url=url, model="big"))) as runner:
            ask(runner, YES_NO)
    assert server.calls[0].path == "/v1/chat/completions?api-version=1"
    assert "Authorization" not in server.calls[0].headers


@pytest.mark.parametrize(
    "bad",
    [
        {"url": "127.0.0.1:11434"},
        {"url": "http://127.0.0.1:port"},
        {"url": "http://me:secret@127.0.0.1/v1"},
        {"model": " "},
        {"api_key": "secret\n"},
        {"timeout_s": float("nan")},
        {"max_calls": 0},
        {"max_edge": 10**6},
    ],
)
def test_a_bad_config_is_refused_without_its_secrets(bad):
    with pytest.raises(ValueError, match=next(iter(bad))) as caught:
        RemoteConfig(**{"url": "http://127.0.0.1/v1", "model": "big"} | bad)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("reply", "text", "probability"),
    [
        (
            completion("Yes.", tokens=[{"Yes": 0.5, " yes": 0.1, "No": 0.2, "Not": 0.1}, {".": 1}]),
            "Yes",
            0.75,
        ),
        (completion("No", tokens=[{"No": 0.4, "Yes": 0.3, "yes": 0.3}]), "Yes", 0.6),
        (
            completion("**No**", tokens=[{"**": 0.5, "Yes": 0.1}, {"No": 0.8, "Yes": 0.2}, {"**": 1}]),
            "No",
            1 / 3,
        ),
        (
            completion(
                "No",
                reasoning="Yes? No",
                tokens=[{"Yes": 0.9, "No": 0.1}, {"? No": 1}, {"</think>": 1}, {"No": 0.9, "Yes": 0.1}],
            ),
            "No",
            0.1,
        ),
        (completion("No", tokens=[{"No": 0.6}]), "No", None),  # `top_logprobs` was ignored
        (completion("yes, there is a man"), "Yes", None),
        (completion("<think>Yes? Hm.</think>\n\nNo."), "No", None),
        (completion("Yes, or so I thought.</think>No"), "No", None),
        (completion([{"type": "thinking"}, {"type": "text", "text": "Yes"}]), "Yes", None),
    ],
)
def test_yes_or_no(connect, reply, text, probability):
    result = ask(connect(reply)[0], YES_NO)
    assert (result.finish, result.text, result.probability) == ("stop", text, pytest.approx(probability))
    assert (result.answer_mass is None) == (probability is None) and result.prompt_tokens == 70


@pytest.mark.parametrize(
    "reply",
    [
        *map(completion, ["", None, "Maybe", "No image was sent.", "Nobody", "Yes/No", "<think>No", 7]),
        completion("I cannot say", tokens=[{"I": 0.9, "No": 0.1}, {" cannot say": 1}]),
        completion("No", refusal="I will not"),
        completion("No", finish="content_filter"),
        {"choices": []},
        {"choices": "No"},
        {"error": "No"},
        b"No",
        b"[" * 100_000,
        chunks("No", finish=None),
    ],
    ids=lambda _: "",
)
def test_a_reply_that_cannot_be_read_is_an_error_and_never_a_no(connect, reply):
    result = ask(connect(reply)[0], YES_NO)
    assert (result.finish, result.text, result.probability) == ("error", "", None)
    assert "model" in result.error


def test_choices_that_begin_alike_are_told_apart(connect):
    branch = Branch("Which?", constraint=Choice(["red", "red car", "blue", "1", "1.5"]))
    tokens = [{"Red": 0.8, "Bl": 0.1, "The": 0.1}, {" car": 0.5, ".": 0.125, "": 0.125, "dish": 0.25}]
    unclear = [{"Blue": 0.6, "Red": 0.4}]
    replies = completion("Red car", tokens=tokens), completion("Blue", tokens=unclear), completion("1.5.")
    runner, server = connect(*replies)
    result = ask(runner, branch)
    expected = {"red": 2 / 7, "red car": 4 / 7, "blue": 1 / 7, "1": 0, "1.5": 0}
    assert (result.text, result.probabilities) == ("red car", pytest.approx(expected))
    assert result.probability == result.probabilities["red car"]
    assert server.calls[0].body["messages"][0]["content"][1]["text"].endswith("red; red car; blue; 1; 1.5")
    later = [ask(runner, branch), ask(runner, branch)]
    assert [(result.text, result.probabilities) for result in later] == [("blue", None), ("1.5", None)]


def test_a_model_that_strays_from_the_choices_is_held_to_them(connect):
    branch = Branch("Which?", constraint=Choice(["red", "blue"]))
    replies = ["It is not red.", '{"answer": "blue"}', "Green", '{"answer": "green"}']
    runner, server = connect(*map(completion, replies))
    assert ask(runner, branch).text == "blue"
    schema = server.calls[1].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["enum"] == ["red", "blue"]
    assert "none of the choices" in ask(runner, branch).error


@pytest.mark.parametrize(
    ("reply", "finish", "says"),
    [
        (completion('{"n": 3}'), "stop", '{"n": 3}'),
        (completion('```json\n{"n": 3}\n```'), "stop", '{"n": 3}'),
        (completion('{"n": ', finish="length"), "length", '{"n":'),
        (completion('{"n": 30}'), "error", "greater than the maximum of 9, at $.n"),
        (completion('{"n": NaN}'), "error", "is not JSON"),
        (completion("There are three and", finish="length"), "error", "is not JSON"),
    ],
)
def test_json_is_asked_for_and_checked(connect, reply, finish, says):
    runner, server = connect(reply)
    result = ask(runner, JSON)
    assert result.finish == finish and (says in result.error if result.error else says == result.text)
    assert server.calls[0].body["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_schema_cannot_make_it_fetch_an_address(connect, monkeypatch):
    fetched = []
    monkeypatch.setattr("urllib.request.urlopen", lambda *asked: fetched.append(asked))
    runner, server = connect(completion("{}"))
    result = ask(runner, Branch("What?", constraint=Json({"$ref": f"{server.url}/schema"})))
    assert "cannot be checked" in result.error and not fetched


@pytest.mark.parametrize(
    ("reply", "stop", "text", "finish"),
    [
        (chunks("<th", "ink>a dog</th", "ink>", "\n", " A", " cat"), ["dog"], "A cat", "stop"),
        (chunks("a dog", field="reasoning_content", finish=None) + chunks(*"abcdefg"), [], "abcd", "length"),
        ([*chunks("A c", "a", "t sat", finish=None), HOLD], ["cat"], "A ", "stop"),
        (chunks("<", "b>", finish="length"), [], "<b>", "length"),
        (completion("A cat"), [], "A cat", "stop"),  # `stream` was ignored
        (chunks("A c", finish=None), [], "A c", "error"),
        ([*chunks("A c", finish=None), {"error": {"message": "out of memory"}}], [], "A c", "error"),
        (chunks(), [], "", "error"),
    ],
)
def test_streamed_text(connect, reply, stop, text, finish):
    runner, server = connect(completion("No"), reply)
    ask(runner, YES_NO)  # which shows that its text is no thinking, and can be passed on at once
    result = ask(runner, Branch("What?", max_tokens=4, stop=stop))
    assert (result.text, result.finish, len(server.calls)) == (text, finish, 2)


@pytest.mark.parametrize(
    "cut_off",
    [
        completion("<think>Hm", finish="length"),
        completion("", finish="length", reasoning_content="Hm"),
        completion(None, finish="length"),
    ],
)
def test_a_model_that_thinks_gets_more_tokens(connect, cut_off):
    runner, server = connect(cut_off, completion("Yes"), completion("No"), cut_off)
    assert [ask(runner, YES_NO).text for _ in range(2)] == ["Yes", "No"]
    assert "used all of its tokens to think" in ask(runner, YES_NO).error
    assert [call.body["max_tokens"] for call in server.calls] == [8] + [8 + THINKING_TOKENS] * 3
    assert "thinks first" in runner.info.fallbacks[0]


def test_fields_that_a_server_refuses_are_left_out_from_then_on(connect):
    refused = {
        "max_tokens": refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        "temperature": refusal(400, "Unsupported value: 'temperature' does not support 0"),
        "logprobs": refusal(403, "You are not allowed to request logprobs from this model"),
        "response_format": (400, {"error": "'response_format.type' must be 'text'"}, {}),
    }

    def respond(body):
        answer = completion('{"n": 1}' if "schema" in json.dumps(body["messages"]) else "Yes")
        return next((reply for name, reply in refused.items() if name in body), answer)

    runner, server = connect(respond)
    assert [ask(runner, branch, LIVE).text for branch in (YES_NO, JSON, YES_NO)] == ["Yes", '{"n": 1}', "Yes"]
    assert len(server.calls) == 4 + 2 + 1 and len(runner.info.fallbacks) == 3
    assert server.calls[-1].body.keys() == {"model", "messages", "max_completion_tokens"}


def test_a_refusal_that_leaving_out_does_not_cure_teaches_nothing(connect):
    runner, server = connect(*[refusal(400, "bad image, in a call with logprobs")] * 2, completion("No"))
    assert "400: bad image" in ask(runner, YES_NO).error and runner.credits == 2
    assert ask(runner, YES_NO).text == "No" and server.calls[-1].body["logprobs"]


def test_passing_failures_are_tried_again_a_few_times(connect):
    passing = [refusal(429, retry_after="0")] * 3 + [refusal(503, "Loading model")]
    runner, server = connect(*passing, completion("Yes"), (502, b"<h1>Bad\n gateway</h1>", {}))
    assert ask(runner, YES_NO).text == "Yes" and len(server.calls) == 5
    assert ask(runner, YES_NO).error.endswith("502: <h1>Bad gateway</h1>") and len(server.calls) == 8


@pytest.mark.parametrize("as_date", [False, True])
def test_no_frame_is_taken_or_kept_while_retry_after_lasts(connect, as_date):
    wait = formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    runner, server = connect(refusal(429, "Slow down", retry_after=wait))
    assert [ask(runner, YES_NO, LIVE).error[-14:] for _ in range(2)] == ["429: Slow down"] * 2
    assert (runner.credits, len(server.calls)) == (0, 1)
    runner._config = RemoteConfig(url=server.url, model="big", timeout_s=0.02)
    assert "(timeout_s); the model's server answered 429" in ask(runner, YES_NO).error
    assert len(server.calls) == 1


def test_calls_in_flight_are_bounded_and_a_cancel_closes_one(connect):
    runner, server = connect(completion("No"), HOLD, [*chunks("A", finish=None), HOLD], HOLD)
    ask(runner, YES_NO)
    server.calls.clear()
    first, second, events = Request([FRAME], [TEXT]), Request([FRAME], [TEXT, TEXT]), []

    def tick_until(condition):
        wait_for(lambda: events.extend(runner.tick()) or condition())

    runner.submit(first)
    tick_until(lambda: server.calls)
    assert runner.credits == 1
    runner.submit(second)
    tick_until(lambda: events)
    assert events == [Token(request=second.id, branch=0, text="A")]
    assert (runner.credits, len(server.calls)) == (0, 2)
    runner.cancel(first.id)
    tick_until(lambda: server.calls[0].left and len(server.calls) == 3)
    runner.cancel(second.id)
    tick_until(lambda: not runner.busy and all(call.left for call in server.calls))
    assert [event.finish for event in events[1:]] == ["cancelled"] * 3 and runner.credits == 2


def test_a_live_frame_is_not_sent_after_it_has_waited_for_a_timeout(connect):
    runner, server = connect(HOLD, timeout_s=0.1, max_calls=1)
    first, second, boxes = runner.generate(Request([LIVE], [TEXT, TEXT, Branch("cat", constraint=Boxes())]))
    assert (
        "no answer within 0.1 s" in first.error and "grew old" in second.error and "no boxes" in boxes.error
    )
    assert len(server.calls) <= 1


@pytest.mark.parametrize("turns", range(8))
def test_a_call_may_end_in_any_turn_of_a_ticks_loop(connect, monkeypatch, turns):
    async def ask_for_some_turns(_):
        for _ in range(turns):
            await asyncio.sleep(0)
        return "stop"

    monkeypatch.setattr("engine.runners.remote.runner._WAIT_S", 0.0)
    monkeypatch.setattr("engine.runners.remote.question.Question.ask", ask_for_some_turns)
    runner, _ = connect(HOLD)
    assert ask(runner, TEXT).finish == "stop" and runner.credits == 2


def test_an_endless_reply_is_cut_off(connect, monkeypatch):
    monkeypatch.setattr(client, "MOST_REPLY_BYTES", 1 << 20)
    assert "is over 1 MB" in ask(connect([b"x" * (2 << 20)])[0], TEXT).error


def test_a_redirect_is_not_followed(connect):
    with chat_server(lambda _: completion("Yes")) as other:
        runner, _ = connect(refusal(307, location=f"{other.url}/chat/completions"))
        assert "redirect is not followed" in ask(runner, YES_NO).error and not other.calls


@pytest.mark.parametrize(
    ("reply", "branch"),
    [
        (refusal(401, f"Incorrect key: {KEY[:-1]}*"), YES_NO),
        (refusal(400, f"{'x' * 290} {KEY}"), YES_NO),
        ((400, {"detail": {"authorization": KEY}}, {}), YES_NO),
        ((500, f"/?key={quote(KEY)}".encode(), {}), YES_NO),
        (KEY.encode(), YES_NO),
        (completion(KEY), YES_NO),
        (completion(json.dumps({"n": KEY})), JSON),
        (completion(json.dumps({"n": 1, "key": KEY})), JSON),
        (chunks("It is ", KEY[:4], KEY[4:9], KEY[9:]), TEXT),
        ([{"error": {"message": KEY}}], TEXT),
    ],
    ids=lambda _: "",
)
def test_an_echoed_key_goes_no_further(connect, caplog, reply, branch):
    caplog.set_level("INFO")
    runner, _ = connect(reply)
    result = ask(runner, branch)
    shown = f"{result} {runner.info} {runner._config} {caplog.text}"
    assert "sk-9f" not in shown and "d6c5b4a" not in shown and (result.error or "***" in result.text)


async def test_in_its_process_it_starts_without_torch_or_a_server_and_recovers():
    with socket.socket() as placeholder:  # which refuses connections, and keeps the port ours
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        config = RemoteConfig(url=f"http://127.0.0.1:{port}/v1", model="big", api_key=KEY)
        process, events = ModelProcess(config), []
        process.on_output = events.extend
        running = asyncio.create_task(process.run())

        async def answer():
            await until(lambda: process.credits or running.done())
            process.submit(Request([LIVE], [YES_NO]), tokens=False)
            await until(lambda: events)
            return events.pop()

        try:
            assert "the connection to the model's server failed" in (await answer()).error
            await until(lambda: process.status == ("remote", "failed", "remote"))
            placeholder.close()
            with chat_server(lambda _: completion("Yes"), port):
                assert (await answer()).text == "Yes" and process.restarts == 0
            child = psutil.Process(process.pid)
            assert not any("libtorch" in mapped.path for mapped in child.memory_maps())
            assert KEY not in " ".join([*child.cmdline(), *child.environ().values()])
        finally:
            running.cancel()
            await asyncio.wait([running])
