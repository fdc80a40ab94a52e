"""The real scheduler over the real loop, on a device that computes nothing and whose clock counts work."""

import asyncio
import json
import shutil
from collections import Counter, defaultdict
from itertools import count, pairwise

import torch

from engine import Branch, EngineConfig, Result
from engine.loop.capacity import choose_capacity
from engine.runners.null_engine import NullHardware, null_engine
from tests.support.hand_driven import frame, heard, node_over, prepared
from tests.support.staged import staged

TOKEN_TILES = 1 / 700  # a token's cost in encoded tiles, as in SmolVLM-256M
STEP_TILES = 0.03  # a step's fixed cost


def write_shapes(tiny_model, folder):
    """Gives the tiny model's folder SmolVLM-256M's proportions. The null device reads no weights."""
    shutil.copytree(tiny_model, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= {"num_hidden_layers": 3, "max_position_embeddings": 8192}
    config["vision_config"] |= {"image_size": 32, "patch_size": 1}
    (folder / "config.json").write_text(json.dumps(config | {"scale_factor": 4}))
    return str(folder)


class CpuSized(NullHardware):
    def capacity(self, place, shape, config, *_):
        return choose_capacity(torch.device("cpu"), shape, config.kv_tokens, config.reused_tiles)


class CountedLink:
    """An engine with a CPU's capacity, as its lane sees it. Every answer runs to its `max_tokens`.

    Encoding a tile takes `tile_s` on the clock `now`. A request arrives a tick late, as from another process.
    """

    pid, restarts, pictures_held, failure = None, 0, 0, None

    def __init__(self, model, tile_s, kv_tokens=None):
        config = EngineConfig(model=model, kv_tokens=kv_tokens, reused_tiles=0)
        self.engine = null_engine(config, id, CpuSized())
        self.info, self.loop = self.engine.info, self.engine._pipeline
        self.now, self.tile_s = 0.0, tile_s
        self.prompts = {}  # by request: its branches'
        self._on_the_way, self._received, self._limit = [], 0, 1
        for slot in self.loop.slots:
            slot.device_seconds = self._count

    def _count(self, step):
        seconds = self.tile_s * (STEP_TILES + step.tiles + TOKEN_TILES * step.tokens)
        self.now += seconds
        return seconds

    @property
    def credits(self):
        return self._limit - len(self.prompts)

    def submit(self, request, *, lease=None, tokens=True):
        self.prompts[request.id] = [branch.prompt for branch in request.branches]
        self._on_the_way.append(request)

    def cancel(self, request, branch=None):
        self.engine.cancel(request, branch)

    def want(self, *_):
        pass

    lease = forget = want_tokens = want

    def tick(self):
        events = self.engine.tick()
        assert not self.engine.fault
        self._limit = self._received + self.engine.credits
        while self._on_the_way:
            self.engine.submit(self._on_the_way.pop(0))
            self._received += 1
        self.on_output(events)
        return events


class Mix:
    """Cameras that always have a new frame, and calls, on one `CountedLink`. A prompt names its sender."""

    def __init__(self, link):
        self.link, self.node = link, node_over(link)
        self.answered_at = defaultdict(list)  # by prompt, as is the next
        self.device_s = Counter()
        self.most_call_pages = 0
        self.calls = []
        self.results = defaultdict(list)  # of restless cameras, by name: each frame's number, and the time
        self._connections, self._cameras, self._frames = [], [], count()
        self._restless, self._next_tenth = {}, 0

    def camera(self, name, queries=1, *others, **query):
        """Adds a camera with that many equal queries, which are yes/no unless they have options."""
        self._connections.append(self.node.streams.connect(name))
        self._cameras.append(camera := self._connections[-1].__enter__())
        query = {"kind": "ask" if query else "yes_no", "prompt": f"Is {name}?", **query}
        camera.set_queries([*({"id": f"q{number}", **query} for number in range(queries)), *others])
        camera.push(frame(next(self._frames)))

    def restless(self, name, scene_at):
        """Adds a camera with one yes/no, at 10 fps on the link's clock. `scene_at(index)` gives a scene."""
        self._connections.append(self.node.streams.connect(name))
        camera = self._connections[-1].__enter__()
        camera.set_queries([{"id": "q", "kind": "yes_no", "prompt": f"Is {name}?"}])
        self._restless[name] = camera, scene_at

    async def _play_restless(self):
        for name, (camera, _) in self._restless.items():
            self.results[name] += [(result["frame"], self.link.now) for result in heard(camera)]
        while self._restless and (index := self._next_tenth) <= self.link.now * 10:
            for camera, scene_at in self._restless.values():
                camera.push(staged(index, scene_at(index)))
            self._next_tenth += 1
            await asyncio.sleep(0)

    async def call(self, pictures=0, characters=0, **branch):
        self.calls.append(call := self.node.scheduler.new_call())
        await call.ask([frame(0).image] * pictures + ["x" * characters], Branch("call", **branch))

    async def run(self, tiles, until=lambda: False):
        """Runs for as long as encoding that many tiles takes."""
        link, end = self.link, self.link.now + tiles * self.link.tile_s
        for _ in range(100 * tiles):
            if link.now >= end or until():
                return
            for camera in self._cameras:
                if camera.events.take_all():
                    camera.push(frame(next(self._frames)))
            await self._play_restless()
            await asyncio.sleep(0)  # a preparation that has just ended gives its credit back
            await prepared()
            for result in (event for event in link.tick() if isinstance(event, Result)):
                assert not result.error, result.error
                name = link.prompts[result.request][result.branch].removeprefix("Is ").partition("?")[0]
                self.answered_at[name].append(link.now)
                self.device_s[name] += result.timing.device_ms / 1e3
            calls = [s for s in link.loop.planner.running if link.prompts[s.request] == ["call"]]
            pages = sum(len(s.pages) + len(s.prefix.pages) for s in calls)
            self.most_call_pages = max(self.most_call_pages, pages)
        raise AssertionError("the engine has stopped")

    def longest_wait(self, name):
        """Returns the longest time without an answer, in tiles."""
        times = [0.0, *self.answered_at[name], self.link.now]
        return max(later - earlier for earlier, later in pairwise(times)) / self.link.tile_s
