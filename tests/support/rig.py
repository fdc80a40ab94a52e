"""The production loop with the toy model in it, and checks on all that it does."""

import random
from collections import defaultdict
from dataclasses import replace

import numpy as np

from engine import Result, Token
from engine.loop.capacity import Capacity
from engine.loop.pipeline import Pipeline
from engine.loop.sequence import ImageSpan, Prefix, Sequence
from engine.request import Grid
from tests.support.toy import (
    IMAGE,
    KERNELS,
    SHAPE,
    VOCAB,
    Question,
    ToyGrammar,
    ToyModel,
    decode_alone,
    picture,
)

# Tight, so that all is used again.
CAPACITY = Capacity(rows=8, pages=72, step_images=2, step_tokens=14, kept_images=7)


def _spell(token):
    return f"{token},"


class Rig:
    def __init__(self, device, *, overlap=True, **capacity):
        self.device = device
        self.capacity = replace(CAPACITY, **capacity)
        # With this target a step's size follows the capacity, never the clock.
        self.loop = Pipeline(ToyModel(), KERNELS, device, self.capacity, overlap=overlap, target_ms=1e9)
        self.pool = self.loop.planner.pool
        self.expected = {}  # by (request, branch)
        self.events = defaultdict(list)
        self.cancelled = set()
        self.steps = []
        self._launch, self.loop.runner.launch = self.loop.runner.launch, self._launch_and_check_ownership

    def _launch_and_check_ownership(self, slot, step):
        """An early release seldom changes an answer, so the device itself checks, when it gets there."""
        self.steps.append(step)
        self._launch(slot, step)
        rows = [row for row, _, _ in step.segments]
        rows += [row.prefix for row in rows if isinstance(row, Sequence)]
        owned = [(row.index, list(row.pages)) for row in rows]

        def check():
            assert [(row.index, row.pages) for row in rows] == owned, "released while a step used it"
            assert not {page for _, pages in owned for page in pages} & set(self.pool.free_pages)

        self.device.compute.run(check)

    def submit(self, request, parts, *questions, owner=None):
        tokens, images = [], []
        for part in parts:
            if isinstance(part, np.ndarray):
                # Some come again, and some of those have been evicted by then.
                key = int(part.max()) if part.max() % 4 else None
                images.append(ImageSpan(len(tokens), part[None], Grid(1, SHAPE.image_tokens), key=key))
            tokens += [IMAGE] * SHAPE.image_tokens if isinstance(part, np.ndarray) else [part]
        prefix = Prefix(tokens=tuple(tokens), images=images, owner=owner)
        sequences = []
        for branch, question in enumerate(questions):
            sampled = {"temperature": 1.0, "top_p": 0.9, "rng": random.Random(question.seed)}
            sequence = Sequence(
                request=request,
                branch=branch,
                prefix=prefix,
                tokens=question.tokens,
                max_tokens=question.max_tokens,
                end_tokens=question.ends,
                to_text=_spell,
                draft=question.draft,
                constraint=question.grammar and ToyGrammar(*question.grammar),
                **({} if question.seed is None else sampled),
            )
            self.loop.submit(sequence)
            self.expected[request, branch] = decode_alone(parts, question)
            sequences.append(sequence)
        return sequences

    def cancel(self, request, branch=None):
        self.cancelled |= {key for key in self.expected if key[0] == request and branch in (None, key[1])}
        self.loop.cancel(request, branch)

    def tick(self):
        events = self.loop.tick()
        assert self.loop.fault is None
        for event in events:
            self.events[event.request, event.branch].append(event)
        return events

    def ticks(self):
        for _ in range(2000):
            if not self.loop.busy:
                return
            yield self.tick()
        raise AssertionError("the loop does not end")

    def result(self, request, branch=0):
        *tokens, last = self.events[request, branch]
        assert isinstance(last, Result) and all(isinstance(event, Token) for event in tokens)
        assert "".join(event.text for event in tokens) == last.text
        return last

    def finish(self):
        """Runs to the end. Every answer is that of decoding alone, and all is given back once."""
        list(self.ticks())
        for key, (tokens, finish) in self.expected.items():
            result = self.result(*key)
            if result.finish == "cancelled" and key in self.cancelled:
                assert result.tokens == tokens[: len(result.tokens)]
            else:
                assert (result.tokens, result.finish) == (tokens, finish), key
        assert sorted(self.pool.free_pages) == list(range(1, self.capacity.pages + 1))
        assert sorted(self.pool.free_rows) == list(range(1, self.capacity.rows + 1))
        assert not (self.loop.planner.running or self.loop.planner.waiting)

    def traffic(self, seed, requests=10, owners=(None,)):
        """Seeded requests of every sort, with cancellations. Yields after each tick, and then finishes."""
        rng = random.Random(seed)

        def words(most):
            return [rng.randrange(1, VOCAB) for _ in range(rng.randint(1, most))]

        for number in range(requests):
            parts = words(3) + [picture(rng.randrange(16)) for _ in range(rng.randint(0, 3))] + words(6)
            questions = [
                Question(
                    tuple(words(4)),
                    max_tokens=rng.randint(1, 10),
                    grammar=rng.choice([None, (rng.randrange(3), rng.randint(1, 9))]),
                    seed=rng.choice([None, None, rng.randrange(99)]),
                )
                for _ in range(rng.randint(1, 3))
            ]
            for question in questions:  # a guess that is right up to some point
                if question.seed is None and rng.random() < 0.5:
                    right = decode_alone(parts, question)[0][: rng.randint(0, 10)]
                    guess = [token for token in (*right, *words(4)) if token not in question.ends]
                    question.draft = tuple(guess[: question.max_tokens - 1])
            self.submit(f"r{number}", parts, *questions, owner=owners[number * seed % len(owners)])
            for _ in range(rng.randint(0, 4)):
                yield self.tick()
                if rng.random() < 0.15:
                    self.cancel(f"r{rng.randint(0, number)}", rng.choice([None, 0, 1]))
        yield from self.ticks()
        self.finish()
