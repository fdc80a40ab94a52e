"""The questions that are put to a model about an alert's image."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Protocol

from engine import Branch, Event, Result
from stream_service.errors import BadQuery, InputError
from stream_service.events import AlertEvent, Observation
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch, to_value, whole_answer
from stream_service.queries.refusals import check_wording
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call, Part
from stream_service.sources.images import stored_image
from stream_service.sources.mask import Mask
from stream_service.sources.views import Crop
from stream_service.streams.stream import Stream
from stream_service.teaching.frames import crop_around

log = logging.getLogger(__name__)

RETRY_S = 2.0  # after a verifier's failure
_DESCRIBE_S = 60.0
_DESCRIPTION_TOKENS = 96  # for a `describe_prompt`, whose answer is seldom one short sentence


class Asker(Protocol):
    """A call, in this process or on a replica."""

    async def ask(self, parts: Sequence[Part], branch: Branch, model: str | None = None) -> None: ...

    async def next_event(self) -> Event: ...


async def ask(
    call: Asker, jpeg: bytes, mask: Mask, branch: Branch, model: str | None, crop: Crop | None = None
) -> None:
    """Queues a question about a stored image, once its model has loaded. Raises InputError."""
    await call.ask([stored_image(jpeg, mask, crop)], branch, model)


class SecondOpinion:
    """What a rule's verifier is asked about one alert, and how its answer is judged."""

    def __init__(self, query: Query, alert: AlertEvent, stream: Stream) -> None:
        assert query.alert and query.alert.verify
        self.verify, self.alert, self.stream = query.alert.verify, alert, stream
        self.crop = crop_around(alert["object"]) if "object" in alert else query.crop
        self.query, self._rule = query, query.alert
        if self.verify.prompt:
            self.query, self._rule = Query(kind="yes_no", prompt=self.verify.prompt), Rule()
        elif query.locates:  # its `min_probability` is a detector's score, which says nothing of a yes or no
            prompt = _presence_question(query.prompt or "")
            if not self._rule.equals and self._rule.min_count > 1:  # too few are still there
                prompt = f"Are there at least {self._rule.min_count} of these in this image: {query.prompt}?"
            self.query, self._rule = Query(kind="yes_no", prompt=prompt), Rule(equals=self._rule.equals)

    def confirms(self, result: Result) -> bool | None:
        """Returns whether an answer meets the rule, or None if it says nothing."""
        alert = self.alert
        said: Observation = {
            "stream": alert["stream"],
            "query": alert["query"],
            "kind": self.query.kind,
            "prompt": self.query.prompt,
            "frame": alert["frame"] or 0,
            "pts": alert["pts"],
            "time": alert["time"],
            "value": to_value(self.query, result),
            "probability": result.probability,
        }
        return self._rule.is_met(said)


class Questioner:
    """Asks models for alerts' descriptions and verdicts. A model's failure gives None, and costs no alert."""

    def __init__(self, new_call: Callable[[], Call], limits: Limits) -> None:
        self._new_call, self._limits = new_call, limits

    async def description(self, alert: AlertEvent, jpeg: bytes, rule: Rule, stream: Stream) -> str | None:
        query, most_tokens = Query(kind="caption"), min(_DESCRIPTION_TOKENS, self._limits.max_tokens)
        if rule.describe_prompt:
            query = Query(kind="ask", prompt=rule.describe_prompt, max_tokens=most_tokens)
        try:
            async with asyncio.timeout(_DESCRIBE_S):
                with closing(self._new_call()) as call:
                    await call.model_info(model := rule.describe_model)  # the mask may change while it loads
                    await ask(call, jpeg, stream.config.mask, to_branch(query, self._limits), model)
                    return (await whole_answer(call.next_event)).text
        except (InputError, TimeoutError) as error:
            cause = str(error) or "no time"
            log.warning("%s: an alert goes without its description: %s", alert["stream"], cause)
            return None

    async def verdict(self, opinion: SecondOpinion, jpeg: bytes, can_wait: bool) -> bool | None:
        """Asks a verifier until it answers, or its `timeout_s` is over."""
        trouble = f"it gave no answer within {opinion.verify.timeout_s:g} s"
        with suppress(TimeoutError):
            async with asyncio.timeout(opinion.verify.timeout_s) as deadline:
                while True:
                    try:
                        return await self._ask_verifier(opinion, jpeg, deadline if can_wait else None)
                    except InputError as error:
                        trouble = str(error)
                        if isinstance(error, BadQuery):  # it would refuse again
                            break
                    await asyncio.sleep(RETRY_S)
        log.warning(
            "%s: an alert goes unverified by %r: %s", opinion.alert["stream"], opinion.verify.model, trouble
        )
        return None

    async def later_verdict(self, opinion: SecondOpinion, jpeg: bytes | None) -> bool | None:
        """Asks a verifier just once, since it is soon asked about the next frame."""
        with suppress(InputError, TimeoutError):
            async with asyncio.timeout(opinion.verify.timeout_s):
                return await self._ask_verifier(opinion, jpeg) if jpeg else None
        return None

    async def _ask_verifier(
        self, opinion: SecondOpinion, jpeg: bytes, deadline: asyncio.Timeout | None = None
    ) -> bool | None:
        """`deadline` stands still while the model loads, so that a recording's verdicts repeat."""
        branch, model = to_branch(opinion.query, self._limits), opinion.verify.model
        with closing(self._new_call()) as call:
            try:
                with _stopped(deadline) if deadline else nullcontext():
                    check_wording(opinion.query, await call.model_info(model))
                    await ask(call, jpeg, opinion.stream.config.mask, branch, model, opinion.crop)
                return opinion.confirms(await whole_answer(call.next_event))
            except InputError:
                raise
            except Exception:
                log.exception("the verifier %r could not be asked", model)
                return None


@contextmanager
def _stopped(deadline: asyncio.Timeout) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    left_s = (deadline.when() or 0.0) - loop.time()
    deadline.reschedule(None)
    try:
        yield
    finally:
        deadline.reschedule(loop.time() + left_s)


def _presence_question(name: str) -> str:
    """Returns whether a detector's object is there, as a question that is then worded like any other."""
    name = name.rstrip(".?")
    return f"Is there {name}?" if re.match(r"(?i)(?:an?|the) ", name) else f"Is there any {name}?"
