"""One query's examples, their features, and the classifier that is fitted to them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, cast

from engine import Result
from stream_service.errors import BadFrame, BadQuery, InputError, LimitExceeded, NotReady
from stream_service.events import ResultEvent
from stream_service.queries.examples import Example, Value
from stream_service.queries.spec import Query
from stream_service.sources.faults import PreparationError
from stream_service.tasks import Backoff
from stream_service.teaching.classifier import Classifier, FrameClassifier, ObjectClassifier, features_of

ReadExample = Callable[[Query, bytes], Awaitable[Result]]  # asks about a JPEG, with features

_RETRY_S = 1.0, 5.0  # the first pause and the longest


class LessonReport(NamedTuple):
    """How well a query has been taught."""

    is_taught: bool
    right: dict[str, bool]  # by example: whether the others give its answer
    warnings: list[str]


class TaughtClassifier:
    """A query's examples, as one model sees one crop of them. It calls `on_change` once it has read them."""

    def __init__(self, query: Query, read_example: ReadExample, on_change: Callable[[], None]) -> None:
        self.query = query
        self.classifier: Classifier | None = None  # None until every value has an example
        self.is_loading = False  # its first classifier is coming, and the model alone might answer wrongly
        self.failure: str | None = None  # why the model gives no features
        self._read_example, self._on_change = read_example, on_change
        self._examples: tuple[Example, ...] = ()
        self._fitted: list[Example] = []  # those in the classifier
        self._outputs: dict[str, Result | None] = {}  # by example; None if the model refused its image
        self._reading: asyncio.Task[None] | None = None
        self._is_settled = asyncio.Event()

    def fits(self, query: Query) -> bool:
        """Returns whether what the model said of the examples holds for this form of the query."""
        asked = ("kind", "prompt", "choices") if query.each else ()  # only objects go by the model's answer
        return all(getattr(query, f) == getattr(self.query, f) for f in ("model", "crop", "each", *asked))

    def update(self, query: Query, examples: tuple[Example, ...]) -> None:
        if (query.taught_values, examples) == (self.query.taught_values, self._examples):
            self.query = query
            return
        self.close()
        self.query, self._examples = query, examples
        self._outputs = {each.id: self._outputs[each.id] for each in examples if each.id in self._outputs}
        self._fit()
        usable = [each for each in examples if each.value in query.taught_values]
        unread = [each for each in usable if each.id not in self._outputs]
        if unread and self._covers_all_values(usable):
            self.is_loading = not (self.classifier or self.failure)
            self._is_settled.clear()
            self._reading = asyncio.create_task(self._read(unread))

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._reading, self.is_loading = None, False
        self._is_settled.set()

    async def settled(self) -> None:
        """Waits until the examples are in use, or the model has failed to read them."""
        while not self._is_settled.is_set():
            await self._is_settled.wait()

    def apply(self, event: ResultEvent, output: Result) -> None:
        """Replaces a result's answer with the taught one. With `each`, its objects already have theirs."""
        if not self.classifier:
            if self.failure:
                event["warning"] = f"The examples are not used: {self.failure}"
        elif self.query.each:
            event["taught"] = True
        else:
            event.update(cast(ResultEvent, self.answer(event, output)))

    def answer(self, untaught: Mapping[str, Any], output: Result) -> dict[str, Any]:
        """Returns the fields that the examples change in an answer about a frame or an object."""
        if not self.classifier or output.features is None:
            return {}
        shares, is_unfamiliar = self.classifier.predict(output)
        value = max(shares, key=shares.__getitem__)
        return {
            "value": value,
            "probability": shares[value if self.query.choices else True],
            "untaught": {"value": untaught["value"], "probability": untaught["probability"]},
            "taught": True,
            "unfamiliar": is_unfamiliar,
        } | ({"probabilities": shares} if self.query.choices else {})

    def report(self) -> LessonReport:
        warnings = [f"The examples are not used: {self.failure}"] if self.failure else []
        numbers = {each.id: number for number, each in enumerate(self._examples, 1)}
        for each in self._examples:
            if each.value not in self.query.taught_values:
                warnings.append(
                    f"Example {numbers[each.id]} is not used: the question no longer has its answer."
                )
            elif self.classifier and each.id in self._outputs and each not in self._fitted:
                warnings.append(
                    f"Example {numbers[each.id]} is not used: it is unreadable, or has another shape."
                )
        if not self.classifier:
            return LessonReport(False, {}, warnings)
        for pair in self.classifier.contradictions():
            first, second = (numbers[self._fitted[index].id] for index in pair)
            warnings.append(
                f"Examples {first} and {second} look the same but have different answers. "
                "Remove the wrong one, or crop to what differs."
            )
        checks = zip(self._fitted, self.classifier.left_out(), strict=True)
        return LessonReport(True, {each.id: right for each, right in checks if right is not None}, warnings)

    async def _read(self, unread: list[Example]) -> None:
        backoff = Backoff(*_RETRY_S)
        while True:
            try:
                for each in unread:
                    if each.id not in self._outputs:
                        self._outputs[each.id] = await self._output_or_none(each)
                return self._settle(None)
            except NotReady:
                pass
            except BadQuery as error:
                return self._settle(str(error))
            except InputError as error:
                self._settle(str(error))
            await backoff.sleep()

    async def _output_or_none(self, example: Example) -> Result | None:
        try:
            return await self._read_example(self.query, example.jpeg)
        except PreparationError:  # the image may be sound
            raise
        except (BadFrame, LimitExceeded):
            return None

    def _settle(self, failure: str | None) -> None:
        self.failure, self.is_loading = failure, False
        self._fit()
        self._is_settled.set()
        self._on_change()

    def _fit(self) -> None:
        values = self.query.taught_values
        usable = (each for each in self._examples if each.value in values)
        read = {each: output for each in usable if (output := self._outputs.get(each.id))}
        if read and not self.query.each:  # frames are compared cell by cell
            ((usual, _),) = Counter(features_of(output).shape for output in read.values()).most_common(1)
            read = {each: output for each, output in read.items() if features_of(output).shape == usual}
        self._fitted, self.classifier = list(read), None
        if self._covers_all_values(self._fitted):
            kind = ObjectClassifier if self.query.each else FrameClassifier
            self.classifier = kind([(output, each.value) for each, output in read.items()], values)

    def _covers_all_values(self, examples: list[Example]) -> bool:
        given: set[Value] = {each.value for each in examples}
        return bool(given) and given == set(self.query.taught_values)
