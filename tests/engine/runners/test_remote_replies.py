"""The remote runner, against the replies that particular servers and models are reported to give."""

import json
import random
import re
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from engine import Branch, Choice, Json, Picture, Request, YesNo
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.runner import RemoteRunner
from tests.support.chat_server import chat_server, chunks, completion, refusal
from tests.support.waiting import wait_for

LIVE = Picture(np.zeros((32, 32, 3), np.uint8), live=True)
YES_NO = Branch("Is anyone there?", constraint=YesNo())
CAPTION = Branch("What is there?", max_tokens=8)
THOUGHTS = "Yes, " + "let me look again. " * 8


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(respond):
            server = stack.enter_context(chat_server(respond))
            config = RemoteConfig(url=server.url, model="big", api_key="sk-not-to-be-shown")
            return stack.enter_context(closing(RemoteRunner(config))), server

        yield connect


def ask(runner, branch):
    """Returns the result, after checking that the tokens join to its text."""
    runner.submit(Request([LIVE], [branch]))
    events = []
    while runner.busy:
        events += runner.tick()
    assert "".join(token.text for token in events[:-1]) == events[-1].text
    return events[-1]


def writing(text):
    """Returns a server's `respond` for a model that writes a word for each token, up to the limit."""

    def respond(body):
        words = re.findall(r"\s*\S+", text)
        said, finish = words[: body["max_tokens"]], "length" if len(words) > body["max_tokens"] else "stop"
        return chunks(*said, finish=finish) if body.get("stream") else completion("".join(said), finish)

    return respond


@pytest.mark.parametrize("branch", [CAPTION, YES_NO], ids=["caption", "yes_no"])
@pytest.mark.parametrize(
    "thinking",
    [
        f"{THOUGHTS}</think>",
        f"<thought>{THOUGHTS}</thought>",
        f"\u25c1think\u25b7{THOUGHTS}\u25c1/think\u25b7",
        f"[THINK]{THOUGHTS}[/THINK]",
    ],
    ids=["unopened", "thought", "kimi", "mistral"],
)
def test_thinking_is_never_the_answer(connect, thinking, branch):
    runner, server = connect(writing(f"{thinking}\n\nNo"))
    assert ask(runner, branch).text == "No"
    server.calls.clear()
    assert ask(runner, branch).text == "No" and len(server.calls) == 1


def test_thinking_that_never_ends_is_an_error(connect):
    texts = ["Hm.</think>A cat", "Hm. " * 5000]
    runner, _ = connect(lambda body: writing(texts.pop(0))(body))
    assert ask(runner, CAPTION).text == "A cat"
    assert "used all of its tokens to think" in ask(runner, CAPTION).error


def test_a_model_that_does_not_think_is_probed_once(connect):
    runner, server = connect(writing("a b c d e f g h i j"))
    results = [ask(runner, CAPTION) for _ in range(2)]
    assert {(each.text, each.finish) for each in results} == {("a b c d e f g h", "length")}
    assert [call.body["max_tokens"] for call in server.calls] == [8, 1024, 8]


def test_tags_are_found_wherever_the_chunks_end(connect):
    rng = random.Random(0)

    def respond(_):
        opening = rng.choice(["<think>", ""])
        text = f"{opening}a < b</think>\n<answer>A <|begin_of_box|>cat<|end_of_box|> <b></answer>"
        cuts = sorted(rng.sample(range(len(text)), rng.randrange(30)))
        return chunks(*(text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))

    for _ in range(5):
        runner, _ = connect(respond)
        assert ask(runner, Branch("What?")).text == "A cat <b>"


@pytest.mark.parametrize("marks", [("<|begin_of_box|>", "<|end_of_box|>"), ("<answer>", "</answer>")])
def test_an_answer_is_read_from_between_its_marks(connect, marks):
    tokens = [{marks[0]: 1}, {"Yes": 0.75, "No": 0.25}, {marks[1]: 1}]
    replies = [
        completion("Yes".join(marks), tokens=tokens),
        completion(f"No doubt, it is {'red'.join(marks)}."),
        completion("[1]".join(marks)),
    ]
    runner, _ = connect(lambda _: replies.pop(0))
    result = ask(runner, YES_NO)
    assert (result.text, result.probability) == ("Yes", pytest.approx(0.75))
    assert ask(runner, Branch("Which?", constraint=Choice(["red", "blue"]))).text == "red"
    assert ask(runner, Branch("Which?", constraint=Json({"type": "array"}))).text == "[1]"


def thinking_unseen(body, words=("There", " is", " no", " courier")):
    """Replies as Gemini does, whose thinking counts against the limit and shows only in the total."""
    said = words[: body["max_tokens"] - 6]
    usage = {"prompt_tokens": 70, "completion_tokens": len(said), "total_tokens": 76 + len(said)}
    return [*chunks(*said, finish="stop" if said == words else "length"), {"choices": [], "usage": usage}]


@pytest.mark.parametrize("thinks_at_once", [True, False])
def test_an_answer_that_hidden_thinking_cut_off_is_asked_again_with_room(connect, thinks_at_once):
    plain = [] if thinks_at_once else [chunks("A cat")]
    runner, _ = connect(lambda body: plain.pop() if plain else thinking_unseen(body))
    assert thinks_at_once or ask(runner, CAPTION).text == "A cat"
    result = ask(runner, CAPTION)
    assert (result.text, result.finish) == ("There is no courier", "stop")


def test_two_different_replies_are_never_joined(connect):
    replies = [chunks("A cat"), thinking_unseen({"max_tokens": 8}), chunks("Nobody at all")]
    runner, _ = connect(lambda _: replies.pop(0))
    assert [ask(runner, CAPTION).finish for _ in range(2)] == ["stop", "error"]


@pytest.mark.parametrize(
    ("said", "other", "text", "probability"),
    [
        ("Ja", "Nein", "Yes", 0.8),
        ("Non", "Oui", "No", 0.2),
        ("No", "Sí", "No", 0.2),
        ("是", "否", "Yes", 0.8),
    ],
)
def test_yes_and_no_in_other_languages(connect, said, other, text, probability):
    runner, _ = connect(lambda _: completion(f"{said}.", tokens=[{said: 0.8, other: 0.2}, {".": 1}]))
    result = ask(runner, YES_NO)
    assert (result.text, result.probability) == (text, pytest.approx(probability))


@pytest.mark.parametrize(
    ("said", "chosen", "text"),
    [("Igen, van.", "Yes", "Yes"), ("Maybe.", "Cannot tell", ""), ("No image was sent.", "No", "")],
)
def test_an_unknown_word_is_asked_again_under_a_schema(connect, said, chosen, text):
    answer = json.dumps({"answer": chosen})
    runner, _ = connect(lambda body: completion(answer if "response_format" in body else said))
    result = ask(runner, YES_NO)
    assert (result.text, result.finish) == (text, "stop" if text else "error")


def from_openrouter(code, message):
    metadata = {"raw": json.dumps({"error": {"message": message}}), "provider_name": "Azure"}
    return {"error": {"message": "Provider returned error", "code": code, "metadata": metadata}}


def test_a_limit_that_is_too_low_for_the_server_is_raised(connect):
    too_low = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16"
    refused = 400, from_openrouter(400, too_low), {}
    runner, server = connect(lambda body: refused if body["max_tokens"] < 16 else completion("Yes"))
    assert [ask(runner, YES_NO).text for _ in range(2)] == ["Yes", "Yes"]
    assert [call.body["max_tokens"] for call in server.calls] == [8, 16, 16]


@pytest.mark.parametrize(
    "message",
    [
        "Invalid value for 'top_logprobs': must be less than or equal to 5.",
        "Requested sample logprobs of 20, which is greater than max allowed: 5",
    ],
)
def test_a_server_that_gives_five_logprobs_is_asked_for_five(connect, message):
    def respond(body):
        tokens = [{"Yes": 0.9, "No": 0.1}] if "logprobs" in body else None
        return refusal(400, message) if body.get("top_logprobs", 0) > 5 else completion("Yes", tokens=tokens)

    runner, server = connect(respond)
    assert [ask(runner, YES_NO).probability for _ in range(2)] == pytest.approx([0.9, 0.9])
    assert [call.body["top_logprobs"] for call in server.calls] == [20, 5, 5]


BUSY = from_openrouter(429, "Rate-limited upstream")


@pytest.mark.parametrize(
    ("reply", "calls", "says"),
    [
        ((400, [{"error": {"code": 400, "message": "API key not valid."}}], {}), 1, "400: check its api_key"),
        (BUSY, 1, "429: Rate-limited upstream"),
        ([BUSY], 1, "429: Rate-limited upstream"),
        ({"choices": [BUSY | {"finish_reason": "error"}]}, 1, "429: Rate-limited upstream"),
        (refusal(400, "User location is not supported"), 3, "400: User location"),
        (b"<html>Welcome</html>", 3, "no chat completion"),
    ],
    ids=["bad key", "429 in a 200", "429 in a stream", "429 in a choice", "any 400", "a web page"],
)
def test_a_server_that_fails_every_call_gets_a_pause(connect, monkeypatch, reply, calls, says):
    monkeypatch.setattr("engine.runners.remote.server.FIRST_PAUSE_S", 60)
    if isinstance(reply, tuple) and isinstance(reply[1], list):  # a JSON list, and no stream
        reply = reply[0], json.dumps(reply[1]).encode(), {}
    runner, server = connect(lambda _: reply)
    errors = [ask(runner, YES_NO).error for _ in range(5)]
    assert (runner.credits, len(server.calls)) == (0, calls)
    assert says in errors[-1] and says in runner.info.outage


def test_one_bad_question_does_not_pause_the_others(connect):
    runner, _ = connect(lambda body: refusal(400, "Too long") if body.get("stream") else completion("No"))
    for _ in range(4):
        assert ask(runner, CAPTION).error and not runner.info.outage
        assert ask(runner, YES_NO).text == "No"


def test_an_idle_server_is_probed_only_while_it_fails_and_ever_more_rarely(connect, monkeypatch):
    def idle(seconds):
        for _ in range(seconds):
            clock.now += 1
            wait_for(lambda: runner.tick() or not runner._monitor._check)

    clock, replies = SimpleNamespace(now=time.monotonic()), [refusal(401)]
    for module in ("monitor", "server"):
        monkeypatch.setattr(
            f"engine.runners.remote.{module}.time", SimpleNamespace(monotonic=lambda: clock.now)
        )
    runner, server = connect(lambda _: replies[0])
    idle(60)
    assert not server.calls
    assert ask(runner, YES_NO).error == runner.info.outage
    idle(120)
    assert 5 <= len(server.calls) <= 8
    replies[0] = completion("OK")
    server.calls.clear()
    idle(120)
    assert runner.info.outage is None and len(server.calls) == 1


def test_a_models_lone_surrogates_become_question_marks(connect):
    written = r'["\ud800", "\ud83d\ude00", "\\ud800", "\uDE00\uD83D", ' + '"\ud800"]'
    runner, _ = connect(lambda _: completion(written))
    result = ask(runner, Branch("What?", constraint=Json({"type": "array"})))
    assert json.loads(result.text) == ["?", "😀", "\\ud800", "??", "?"]
