"""One query's examples, their features, and the classifier that is fitted to them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from stream_service.errors import InputError
from stream_service.events import ResultEvent
from stream_service.queries.examples import Example, Value
from stream_service.queries.spec import Query
from stream_service.sources.faults import PreparationError
from stream_service.teaching.classifier import Classifier, Features

FeaturesOf = Callable[[Query, bytes], Awaitable[Features]]  # of a JPEG. It raises InputError

_RETRY_S = 5.0


class LessonReport(NamedTuple):
    """How well a query has been taught."""

    is_taught: bool
    right: dict[str, bool]  # by example: whether the others give its answer
    warnings: list[str]


class Lesson:
    """Holds for one model and one crop. `on_change` is called when the query no longer has to wait."""

    def __init__(self, query: Query, features_of: FeaturesOf, on_change: Callable[[], None]) -> None:
        self.query = query
        self.classifier: Classifier | None = None  # None until every value has an example
        self.is_loading = False  # its first classifier is coming, and the model alone might answer wrongly
        self.failure: str | None = None  # why the model gives no features
        self._features_of, self._on_change = features_of, on_change
        self._examples: tuple[Example, ...] = ()
        self._fitted: list[Example] = []  # those in the classifier
        self._features: dict[str, Features | None] = {}  # by example; None if the model refused its picture
        self._reading: asyncio.Task[None] | None = None
        self._is_settled = asyncio.Event()

    def fits(self, query: Query) -> bool:
        """Returns whether the features hold for this form of the query."""
        return (query.model, query.crop) == (self.query.model, self.query.crop)

    def update(self, query: Query, examples: tuple[Example, ...]) -> None:
        if (query.taught_values, examples) == (self.query.taught_values, self._examples):
            self.query = query
            return
        self.close()
        self.query, self._examples = query, examples
        self._features = {each.id: self._features[each.id] for each in examples if each.id in self._features}
        self._fit()
        usable = [each for each in examples if each.value in query.taught_values]
        unread = [each for each in usable if each.id not in self._features]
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

    def apply(self, event: ResultEvent, features: Features | None) -> None:
        """Replaces a result's answer with the taught one."""
        if self.failure:
            event["warning"] = f"The examples are not used: {self.failure}"
        if not self.classifier or features is None:
            return
        shares, is_unfamiliar = self.classifier.predict(features)
        value = max(shares, key=shares.__getitem__)
        event["untaught"] = {"value": event["value"], "probability": event["probability"]}
        event["value"], event["probability"] = value, shares[value if self.query.choices else True]
        event["taught"], event["unfamiliar"] = True, is_unfamiliar
        if self.query.choices:
            event["probabilities"] = {str(choice): share for choice, share in shares.items()}
        event.pop("warning", None)  # the examples that it has read are in use

    def report(self) -> LessonReport:
        warnings = [f"The examples are not used: {self.failure}"] if self.failure else []
        numbers = {each.id: number for number, each in enumerate(self._examples, 1)}
        for each in self._examples:
            if each.value not in self.query.taught_values:
                warnings.append(
                    f"Example {numbers[each.id]} is not used: the question no longer has its answer."
                )
            elif self.classifier and each.id in self._features and each not in self._fitted:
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
        while True:
            try:
                for each in unread:
                    if each.id not in self._features:
                        self._features[each.id] = await self._features_or_none(each)
                self._settle(None)
                return
            except InputError as error:
                if error.code not in ("engine_failed", "not_ready"):  # those pass once it has restarted
                    self._settle(str(error))
                if error.code == "bad_query":
                    return
            await asyncio.sleep(_RETRY_S)

    async def _features_or_none(self, example: Example) -> Features | None:
        try:
            return await self._features_of(self.query, example.jpeg)
        except InputError as error:
            if error.code in ("bad_frame", "limit_exceeded") and not isinstance(error, PreparationError):
                return None
            raise

    def _settle(self, failure: str | None) -> None:
        self.failure, self.is_loading = failure, False
        self._fit()
        self._is_settled.set()
        self._on_change()

    def _fit(self) -> None:
        values = self.query.taught_values
        read = [
            (each, features)
            for each in self._examples
            if each.value in values and (features := self._features.get(each.id)) is not None
        ]
        shapes = Counter(features.shape for _, features in read).most_common(1)
        read = [(each, features) for each, features in read if features.shape == shapes[0][0]]
        self._fitted, self.classifier = [each for each, _ in read], None
        if self._covers_all_values(self._fitted):
            self.classifier = Classifier([(features, each.value) for each, features in read], values)

    def _covers_all_values(self, examples: list[Example]) -> bool:
        given: set[Value] = {each.value for each in examples}
        return bool(given) and given == set(self.query.taught_values)
