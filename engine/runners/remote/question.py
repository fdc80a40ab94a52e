"""Puts one branch to a server as a chat completion, and checks the answer."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from engine.constraints.schema import schema_text
from engine.errors import cause
from engine.events import Finish
from engine.request import Choice, Json, YesNo
from engine.runners.answers import Answer
from engine.runners.remote.client import CallError, UnreadableError
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.options import YES_OR_NO, option_masses, read_option, starts_with_lone_word
from engine.runners.remote.reply import Reply
from engine.runners.remote.secret import KeyFilter, secret_key, without_key
from engine.runners.remote.server import Server
from engine.runners.turns import Turn, with_prompt

_LOGPROBS = {"logprobs": True, "top_logprobs": 20}  # the most that OpenAI and vLLM give
_SPARE_TOKENS = 8  # for what a model writes around an option, as in "**Yes**."
_UNSURE = "Cannot tell"  # offered beside yes and no, so that a schema forces neither
# A JSON escape. Its group is a lone surrogate, which could not be stored or sent on once it is parsed.
_ESCAPE = re.compile(r"(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)|\\.")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class DataUrl(NamedTuple):
    """A picture, as it is sent."""

    url: str


class Question:
    """The calls for one answer. `ask` returns how it has finished, and leaves the rest in `fields`."""

    def __init__(
        self, config: RemoteConfig, server: Server, answer: Answer, turns: list[Turn[DataUrl]], is_live: bool
    ) -> None:
        self.answer, self.is_live = answer, is_live
        self.pictures = sum(isinstance(part, DataUrl) for turn in turns for part in turn.parts)
        self.fields: dict[str, Any] = {}
        self._config, self._server, self._branch, self._turns = config, server, answer.branch, turns

    async def ask(self) -> Finish:
        """Writes the answer. Raises CallError, or ValueError for a schema that is not JSON."""
        match self._branch.constraint:
            case YesNo(measure=measure):
                await self._yes_or_no(measure)
            case Choice(choices):
                await self._choose(choices)
            case Json(schema):
                return await self._fill_in(json.loads(schema_text(schema)))
            case _:
                return await self._write()
        return "stop"

    async def _write(self) -> Finish:
        """Streams free text. Stop strings apply here, since a server would apply them to thinking too."""
        key_filter, most, written = KeyFilter(self._config.api_key), self._branch.max_tokens, ""

        def take(reply: Reply) -> bool:
            """Writes what is new. A reply that was asked for again first repeats what is written."""
            nonlocal written
            text = "".join(reply.content.pieces[:most])  # the server's limit has room for thinking
            if len(text) > len(written) and text.startswith(written):
                self.answer.write(key_filter.push(text[len(written) :]))
                written = text
            return self.answer.is_stopped or len(reply.content.pieces) > most

        body = self._body("", most) | {"stream": True, "stream_options": {"include_usage": True}}
        reply = self._count(await self._server.reply(body, is_live=self.is_live, on_text=take))
        take(reply)
        if not reply.text.startswith(written):
            raise UnreadableError("the model has begun to think, which spoiled this answer; ask again")
        if not reply.text:
            raise UnreadableError("the model's answer is empty")
        self.answer.write(key_filter.held)
        is_cut = reply.finish == "length" or len(reply.content.pieces) > most
        return "length" if is_cut and not self.answer.is_stopped else "stop"

    async def _yes_or_no(self, measure: bool) -> None:
        is_told = re.search(r"\byes\b.{1,8}\bno\b", self._branch.prompt, re.IGNORECASE)
        reply = await self._call(
            self._body("" if is_told else "Answer yes or no.", _SPARE_TOKENS) | _LOGPROBS
        )
        text = reply.content.marked or reply.text
        if not (word := YES_OR_NO.get(read_option(text, YES_OR_NO) or "")):
            # Under a schema, "No image was sent" could become a no.
            if starts_with_lone_word(text):
                word = await self._choose_under_schema(("Yes", "No", _UNSURE))
            if not word or word == _UNSURE:
                raise self._unreadable("is neither yes nor no", reply)
        elif masses := option_masses(text, reply.positions, YES_OR_NO):
            total = sum(masses.values())
            self.fields["probability"] = masses["Yes"] / total
            self.fields["answer_mass"] = min(total, 1.0) if measure else None
            word = word if self._branch.temperature else max(masses, key=masses.__getitem__)
        self.answer.write(word)

    async def _choose(self, choices: Sequence[str]) -> None:
        """Asks in plain words, which gives probabilities. If the model strays, asks again under a schema."""
        reply = await self._call(self._choice_body(choices, _SPARE_TOKENS) | _LOGPROBS)
        text = reply.content.marked or reply.text
        if not (choice := read_option(text, choices)):
            if not (choice := await self._choose_under_schema(choices)):
                raise self._unreadable("is none of the choices", reply)
        elif masses := option_masses(text, reply.positions, {each: each for each in choices}):
            shares = {name: mass / sum(masses.values()) for name, mass in masses.items()}
            choice = choice if self._branch.temperature else max(shares, key=shares.__getitem__)
            self.fields |= {"probability": shares[choice], "probabilities": shares}
        self.answer.write(choice)

    async def _choose_under_schema(self, choices: Sequence[str]) -> str | None:
        properties = {"answer": {"type": "string", "enum": list(choices)}}
        schema = {"type": "object", "properties": properties, "required": ["answer"]}
        body = self._choice_body(choices, 3 * _SPARE_TOKENS)
        reply = await self._call(body | _response_format(schema | {"additionalProperties": False}))
        with suppress(ValueError, RecursionError):
            match json.loads(reply.text):
                case {"answer": str(choice)} if choice in choices:
                    return choice
        return read_option(reply.content.marked or reply.text, choices)  # the server may ignore schemas

    def _choice_body(self, choices: Sequence[str], spare_tokens: int) -> dict[str, Any]:
        instruction = f"Answer with exactly one of these, and nothing else: {'; '.join(choices)}"
        return self._body(instruction, max(len(choice.encode()) for choice in choices) + spare_tokens)

    async def _fill_in(self, schema: dict[str, Any]) -> Finish:
        # The model is shown the schema, since servers only hold it to one, and some ignore it.
        instruction = f"Answer only with JSON that fits this schema: {json.dumps(schema, ensure_ascii=False)}"
        reply = await self._call(self._body(instruction, self._branch.max_tokens) | _response_format(schema))
        text = without_key(reply.text, secret_key(self._config.api_key))
        text = (fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text).strip()
        text = _ESCAPE.sub(lambda escape: "?" if escape[1] else escape[0], text)
        try:
            value = json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
        except (ValueError, RecursionError):
            if reply.finish != "length" or not text.startswith(("{", "[", '"', "```")):
                raise self._unreadable("is not JSON", reply) from None
            self.answer.write(text)
            return "length"
        if mistake := _mistake(value, schema):
            raise UnreadableError(
                f"the model's answer does not fit the schema: {self._server.client.quote(mistake)}"
            )
        self.answer.write(text)
        return "stop"

    async def _call(self, body: dict[str, Any]) -> Reply:
        return self._count(await self._server.reply(body, is_live=self.is_live))

    def _count(self, reply: Reply) -> Reply:
        self.answer.prompt_tokens = reply.prompt_tokens
        self.fields["tokens"] = (0,) * (reply.completion_tokens or len(reply.content.pieces))  # ids unknown
        return reply

    def _body(self, instruction: str, max_tokens: int) -> dict[str, Any]:
        branch = self._branch
        turns = with_prompt(self._turns, "\n".join(filter(None, (branch.prompt, instruction))))
        body = {
            "model": self._config.model,
            "messages": [{"role": turn.role, "content": _content(turn.parts)} for turn in turns],
            "max_tokens": max_tokens,
            "temperature": branch.temperature,
            "top_p": branch.top_p if branch.temperature else None,
            "seed": branch.seed if branch.temperature else None,
        }
        return {name: value for name, value in body.items() if value is not None}

    def _unreadable(self, problem: str, reply: Reply) -> UnreadableError:
        return UnreadableError(f"the model's answer {problem}: {self._server.client.quote(reply.text)!r}")


def _content(parts: Sequence[str | DataUrl]) -> str | list[dict[str, Any]]:
    """Returns a turn's content. Text alone is one string, which every server takes in every role."""
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in parts
    ]


def _response_format(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out `strict`, under which OpenAI refuses any schema that has an optional property."""
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def _mistake(value: Any, schema: dict[str, Any]) -> str | None:
    """Returns what is wrong with a value under a schema, if anything. Raises CallError."""
    try:
        # With an empty registry, a `$ref` to an address is an error and not a download.
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        error = best_match(validator.iter_errors(value))
    except Exception as failure:  # jsonschema fails on a malformed schema in whatever way it happens to
        raise CallError(f"the answer cannot be checked against the schema: {cause(failure)}") from None
    return f"{error.message}, at {error.json_path}" if error else None
