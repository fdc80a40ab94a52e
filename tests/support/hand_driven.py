"""A model's process that answers when the test says so."""

import asyncio

from engine import Cause, EngineInfo, Picture, Result, Timing, Token
from engine.models.smolvlm.tiling import SmolTiling
from stream_service.app.node import Node
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.sources.frame import Frame, LocalImage
from tests.support.pictures import flat

INFO = EngineInfo(
    model="m",
    device="cpu",
    dtype="float32",
    kernels="torch",
    shortcuts=(),
    pipeline=True,
    random_weights=False,
    tile=4,
    tiling=SmolTiling(side=4),
    kv_tokens=8192,
)


class HandDrivenEngine:
    """Answers with the level of the last picture's first pixel."""

    pid, restarts, pictures_held = None, 0, 0
    has_given_way = False

    def __init__(self, info):
        self.info, self.room, self.failure, self.wanted = info, 1, None, False
        self.running = {}  # (request, branch) -> (prompt, level)
        self.requests, self.pictures, self.cancelled = [], [], []
        self.constraints = []
        self.forgotten, self.drafts, self.with_tokens = [], [], set()

    def forget(self, stream):
        self.forgotten.append(stream)

    def want(self):
        self.wanted = True

    @property
    def credits(self):
        return self.room - len({request for request, _ in self.running})

    def lease(self):
        return None

    def give_way(self, *, is_urgent):
        self.has_given_way = True

    def want_tokens(self, request):
        self.with_tokens.add(request)

    def submit(self, request, *, lease=None, tokens=True):
        if tokens:
            self.with_tokens.add(request.id)
        assert self.info and self.credits > 0
        self.requests.append([branch.prompt for branch in request.branches])
        self.pictures.append([part for part in request.prefix if isinstance(part, Picture)])
        self.constraints += [branch.constraint for branch in request.branches]
        self.drafts += [branch.draft for branch in request.branches]
        for index, branch in enumerate(request.branches):
            self.running[request.id, index] = (branch.prompt, int(self.pictures[-1][-1].pixels.flat[0]))

    def cancel(self, request, branch=None):
        self.cancelled.append(self.running[request, branch or 0][0])

    def answer(self, prompt=None, *, device_ms=1.0, error=None, cause=None, **found):
        cause = cause or (Cause.REQUEST if self.info else Cause.ENGINE)
        (request, branch), (_, level) = next(i for i in self.running.items() if prompt in (None, i[1][0]))
        del self.running[request, branch]
        common = {"request": request, "branch": branch, "text": str(level)}
        ending = {"finish": "error", "error": error, "cause": cause} if error else {"finish": "stop"}
        self.on_output(
            [
                *[Token(**common)] * (request in self.with_tokens),
                Result(**common | found, **ending, timing=Timing(device_ms=device_ms)),
            ]
        )


def node_over(engine, detector=None, limits=None, *wiring):
    links = {"default": engine, "detector": detector or HandDrivenEngine(None)}
    return Node(links, Ingest(Limits(), host="127.0.0.1", max_workers=1), limits or Limits(), *wiring)


def ask(prompt, **options):
    return {"id": prompt, "kind": "ask", "prompt": prompt, **options}


def frame(index, load=None, **options):
    return Frame(index=index, image=LocalImage(load or (lambda: flat(index % 256))), **options)


async def prepared():
    """Waits until no other task is left. A turn after a task ends, its callback may start another."""
    quiet_turns = 0
    while quiet_turns < 2:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        quiet_turns = 0 if others else quiet_turns + 1
        if others:
            await asyncio.gather(*others)
        elif quiet_turns < 2:
            await asyncio.sleep(0)


def heard(connection, type="result"):
    return [event for event in connection.events.take_all() if event["type"] == type]
