"""Random `PUT`s, socket messages, rewordings, removals and restarts change only what each one names."""

import random
from contextlib import AsyncExitStack, aclosing, closing, nullcontext, suppress
from types import SimpleNamespace

import pytest

from stream_service.app.backend import LocalBackend
from stream_service.app.front import Front
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_edit, parse_query, parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from tests.support.hand_driven import node_over
from tests.support.pictures import QUARTERS, encode

STREAMS, QUERIES = ("a", "b", "entry"), ("q", "r", "s")
PROMPTS = ("Is it open?", "Is it wet?", "Is it dark?")
EMPTY = {"name": None, "rotate": 0, "change_gate": None, "source": None, "password": None, "queries": {}}
ENTRY = {"name": "In the file", "queries": [{"id": "q", "kind": "yes_no", "prompt": PROMPTS[0]}]}


def written(prompts):
    return [{"id": name, "kind": "yes_no", "prompt": prompt} for name, prompt in prompts.items()]


class Home:
    """A service, beside a plain model of what it should hold."""

    def __init__(self, folder, engine, detector, chance):
        self.folder, self.links, self.chance = folder, (engine, detector), chance
        self.streams, self.examples, self.sockets = {}, {}, {}
        self.running = AsyncExitStack()

    async def restart(self):
        await self.stop()
        database = self.running.enter_context(closing(Database(self.folder)))
        alerts = self.running.enter_context(closing(AlertStore(database, Settings(), "http://us")))
        self.front = await self.running.enter_async_context(aclosing(Front(Settings(), alerts, "http://us")))
        self.node = node_over(*self.links, None, alerts, self.front.listeners)
        self.node.streams._feeds.start_source = lambda *_: None
        await self.running.enter_async_context(aclosing(self.node))
        backend = LocalBackend(self.node, self.links[0])
        backend.teach = self._teach
        await self.front.start_streams(backend, {"entry": parse_stream(ENTRY, Limits())})
        self.editor, self.teacher = self.front.editor(backend), self.front.example_editor(backend)
        self.streams.setdefault("entry", EMPTY | {"name": ENTRY["name"], "queries": {"q": PROMPTS[0]}})

    async def _teach(self, *_):
        """The hand-driven engine would never read an example."""

    async def stop(self):
        for stream in list(self.sockets):
            await self.disconnect(stream)
        await self.running.aclose()

    async def put(self, stream):
        pick, former = self.chance.choice, self.streams.get(stream, EMPTY)
        fields = {
            "name": pick([None, "Door", "Yard"]),
            "rotate": pick([0, 90]),
            "change_gate": pick([None, False, True]),
            "source": pick([None, "rtsp://one.invalid/a", "rtsp://one.invalid/b", "rtsp://two.invalid/a"]),
            "password": pick(["p", "w"]),
            "queries": {name: pick(PROMPTS) for name in self.chance.sample(QUERIES, pick(range(4)))},
        }
        given = {name: fields[name] for name in self.chance.sample(list(fields), pick(range(4)))}
        after = former | given
        is_moved = former["password"] and after["source"] and after["source"][:10] != former["source"][:10]
        is_refused = not after["source"] if "password" in given else is_moved
        body = given | ({"queries": written(given["queries"])} if "queries" in given else {})
        with pytest.raises(InputError) if is_refused else nullcontext():
            await self.editor.put(stream, parse_edit(body, Limits()))
            self.streams[stream] = after | ({} if after["source"] else {"password": None})

    async def reword(self, stream):
        name, prompt = self.chance.choice(QUERIES), self.chance.choice(PROMPTS)
        await self.editor.set_query(stream, name, parse_query(written({name: prompt})[0], name, Limits()))
        self.streams[stream] = self.streams[stream] | {
            "queries": self.streams[stream]["queries"] | {name: prompt}
        }

    async def teach(self, stream):
        async def picture():
            return encode(QUARTERS, "JPEG")

        for name, prompt in list(self.streams[stream]["queries"].items())[:1]:
            self.node.scheduler.why_unteachable = lambda _: None
            await self.teacher.add(stream, name, True, picture)
            self.examples.setdefault((stream, name), []).append(prompt)

    async def send(self, stream):
        if stream not in self.sockets:
            held = self.node.streams.connect(stream)
            self.sockets[stream] = SimpleNamespace(held=held, connection=held.__enter__())
        names = self.chance.sample([*QUERIES, "own", None], self.chance.randrange(3))
        with suppress(InputError):
            self.sockets[stream].connection.set_queries(
                written({n: self.chance.choice(PROMPTS) for n in names})
            )

    async def disconnect(self, stream):
        if socket := self.sockets.pop(stream, None):
            socket.held.__exit__(None, None, None)

    async def remove(self, stream):
        await self.editor.remove(stream)
        await self.teacher.remove_stream(stream)
        await self.disconnect(stream)
        del self.streams[stream]
        self.examples = {key: prompts for key, prompts in self.examples.items() if key[0] != stream}

    def check(self):
        found = {}
        for stream in self.node.streams:
            stored = stream.config.to_stored()
            stored["queries"] = {query["id"]: query["prompt"] for query in stored["queries"]}
            found[stream.id] = {name: stored[name] for name in EMPTY}
            assert stream.id in self.sockets or not stream.describe()["socket_queries"]
        assert found == self.streams
        for stream in STREAMS:
            for name in QUERIES:
                held = self.front.examples.of(stream, name)
                assert [each.prompt for each in held] == self.examples.get((stream, name), [])


@pytest.mark.parametrize("seed", range(8))
async def test_nothing_changes_but_what_each_write_names(tmp_path, engine, detector, seed):
    home = Home(tmp_path, engine, detector, chance := random.Random(seed))
    await home.restart()
    on_a_stream = [*[home.put, home.send] * 3, home.reword, home.teach, home.disconnect, home.remove]
    try:
        for _ in range(100):
            if chance.random() < 0.08:
                await home.restart()
            elif (stream := chance.choice(STREAMS)) in home.streams:
                await chance.choice(on_a_stream)(stream)
            else:
                await home.put(stream)
            home.check()
    finally:
        await home.stop()
