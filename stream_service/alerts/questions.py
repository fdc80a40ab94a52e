"""The questions that are put to a model about an alert's picture."""

import re
from collections.abc import Sequence
from typing import Protocol

from engine import Branch, Event, Result
from stream_service.events import AlertEvent, Observation
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch, to_value
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Part
from stream_service.scheduling.objects import crop_around
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import encoded_image
from stream_service.sources.views import Crop

_DESCRIPTION_TOKENS = 96  # for a `describe_prompt`, whose answer is seldom one short sentence


class Asker(Protocol):
    """A call, in this process or on a replica."""

    async def ask(self, parts: Sequence[Part], branch: Branch, model: str | None = None) -> None: ...

    async def next_event(self) -> Event: ...


async def ask(call: Asker, jpeg: bytes, branch: Branch, model: str | None, crop: Crop | None = None) -> None:
    """Queues a question about a stored picture, once its model has loaded. Raises InputError."""
    whole = encoded_image(jpeg, Limits())  # the user's limits are for what is sent to the service
    await call.ask([LocalImage(lambda: crop.cut(whole.pixels())) if crop else whole], branch, model)


async def answer(call: Asker) -> Result:
    """Waits for a call's whole answer. Raises InputError."""
    while not isinstance(event := await call.next_event(), Result):
        pass
    return event


def description_branch(rule: Rule, limits: Limits) -> Branch:
    if not rule.describe_prompt:
        return to_branch(Query(kind="caption"), limits)
    most_tokens = min(_DESCRIPTION_TOKENS, limits.max_tokens)
    return to_branch(Query(kind="ask", prompt=rule.describe_prompt, max_tokens=most_tokens), limits)


class SecondOpinion:
    """What a rule's verifier is asked about one alert, and how its answer is judged."""

    def __init__(self, query: Query, alert: AlertEvent) -> None:
        assert query.alert and query.alert.verify
        self.verify, self._alert = query.alert.verify, alert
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
        alert = self._alert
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


def _presence_question(name: str) -> str:
    """Returns whether a detector's object is there, as a question that is then worded like any other."""
    name = name.rstrip(".?")
    return f"Is there {name}?" if re.match(r"(?i)(?:an?|the) ", name) else f"Is there any {name}?"
