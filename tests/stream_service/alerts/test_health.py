"""Health messages with the default `offline_s`. The tests say how much time has passed."""

import asyncio
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from engine.process.parent import ModelStatus
from stream_service.alerts.health import HealthWatch
from stream_service.alerts.health_message import health_message
from stream_service.alerts.problems import findings
from stream_service.alerts.senders import senders
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.health import HealthStore
from stream_service.streams.config import StreamConfig
from stream_service.streams.stream import Stream
from tests.support.alerts import unsent
from tests.support.network import free_port
from tests.support.receivers import ntfy_receiver
from tests.support.waiting import until

NTFY = free_port()
PHONE = f"ntfy://127.0.0.1:{NTFY}/topic"
SETTINGS = Settings(
    notify=[PHONE, {"url": f"{PHONE}2", "streams": ["cam1"]}, {"url": f"{PHONE}3", "queries": ["other"]}],
    webhooks=[{"url": "http://127.0.0.1/health", "health": True}, {"url": "http://127.0.0.1/alerts"}],
)
RULE = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": {}}
CONFIG = StreamConfig.of(parse_stream({"source": "rtsp://cam.example/a", "queries": [RULE]}, Limits()), "api")
ANSWER = {"type": "result", "query": "q", "finish": "stop", "reused": False}


class Home:
    """Ten cameras that work."""

    def __init__(self, alerts):
        self.alerts, self.second, self.told = alerts, 0, []
        self.link = SimpleNamespace(status=ModelStatus("engine", "ready", "cpu"), info=None, failure=None)
        self.streams = {f"cam{number}": Stream(f"cam{number}") for number in range(10)}
        for stream in self.streams.values():
            stream.configure(CONFIG)
            stream.set_state("live", None)
            stream.publish_result(ANSWER, None)
        self.door = self.streams["cam0"]
        self.restart()

    def restart(self):
        self.watch = HealthWatch(HealthStore(self.alerts, SETTINGS), SETTINGS.offline_s, self.streams)

    @property
    def events(self):
        return unsent(self.alerts.database, SETTINGS.webhooks[0].key)

    async def wait(self, seconds):
        """Notes in `told` each message to the webhook, as its second, its state and its number of streams."""
        for _ in range(seconds):
            self.second, before = self.second + 1, len(self.events)
            found = {key: findings(stream, lambda _: self.link) for key, stream in self.streams.items()}
            await self.watch.check(found, 1)
            if new := self.events[before:]:
                self.told.append((self.second, new[0]["state"], len(new)))

    async def outage(self, away_s, back_s):
        self.door.set_state("offline", "it stopped sending")
        await self.wait(away_s)
        self.door.set_state("live", None)
        await self.wait(back_s)


@pytest.fixture
def home(store):
    with closing(AlertStore(store, SETTINGS, "http://us")) as alerts:
        yield Home(alerts)


async def test_two_minutes_away_give_two_messages_and_twenty_seconds_none(home):
    for _ in range(4):
        await home.outage(20, 10)
    assert home.told == []
    await home.outage(120, 100)
    assert home.told == [(120 + 61, "down", 1), (240 + 10, "back", 1)]
    down, back = home.events
    assert back == down | {"state": "back", "time": back["time"]}
    assert (down["problem"], down["cause"], down["queries"]) == ("offline", "it stopped sending", ["q"])
    counts = home.alerts.database.outbox.counts()
    assert counts == {SETTINGS.webhooks[0].key: 2, SETTINGS.notify[0].key: 2}  # no other asked for it


@pytest.mark.parametrize(("away_s", "back_s", "messages"), [(50, 2, 2), (70, 5, 2), (70, 70, 4)])
async def test_a_flapping_camera_does_not_flood(home, away_s, back_s, messages):
    for _ in range(10):
        await home.outage(away_s, back_s)
    await home.wait(300)
    assert [state for _, state, _ in home.told] == ["down", "back"] * (messages // 2)


async def test_ten_that_fail_together_make_one_message_each_way(home):
    async def set_all(state):
        for stream in home.streams.values():
            stream.set_state(state, "it stopped sending")
            await home.wait(1)
        await home.wait(100)

    with ntfy_receiver(NTFY) as messages:
        jobs = senders(
            SETTINGS.model_copy(update={"webhooks": [], "notify": SETTINGS.notify[:1]}), home.alerts
        )
        sending = asyncio.create_task(*jobs)
        for number, state in enumerate(["offline", "live"], 1):
            await set_all(state)
            await until(lambda: len(messages) >= number)  # noqa: B023
        sending.cancel()
    assert [told[1:] for told in home.told] == [("down", 10), ("back", 10)]
    assert [message.title for message in messages] == ["10 cameras are down", "10 cameras are back"]
    assert messages[0].message.startswith(f"{', '.join(home.streams)}: Offline since")
    assert len(unsent(home.alerts.database, SETTINGS.notify[1].key)) == 2


async def test_restarts_repeat_nothing_and_lose_nothing(home):
    await home.outage(70, 0)
    home.restart()
    await home.outage(200, 3)
    home.restart()
    await home.wait(20)
    home.restart()
    await home.wait(20)
    assert [event["state"] for event in home.events] == ["down", "back"]


async def test_a_write_that_fails_is_made_later(home, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(home.alerts.database.outbox, "add_health", lambda *_: {}["full"])
        await home.outage(70, 0)
    await home.wait(2)
    assert [event["state"] for event in home.events] == ["down"]
    assert len(HealthStore(home.alerts, SETTINGS).unended()) == 1


async def test_only_a_stream_with_a_source_and_a_rule_counts_and_its_removal_ends_the_pair(home):
    for name, change in [("cam1", {"source": None}), ("cam2", {"queries": ()})]:
        home.streams[name].configure(replace(CONFIG, **change))
        home.streams[name].set_state("offline", "it is gone")
    await home.outage(70, 0)
    del home.streams["cam0"]
    await home.wait(1)
    assert [(each["stream"], each["removed"]) for each in home.events] == [("cam0", False), ("cam0", True)]
    assert health_message(home.events[1:], None).title == "cam0 is no longer watched"


async def test_a_failing_model_is_one_message_without_its_address(home):
    home.link.failure = "cannot load http://me:hunter2@hub.example/m?key=1: it is gone (10.0.0.1:80)"
    await home.wait(70)
    assert home.told == [(61, "down", 10)]
    assert {(e["problem"], e["cause"]) for e in home.events} == {
        ("model", "cannot load its address: it is gone")
    }


async def test_only_unbroken_unfamiliar_frames_count_and_hide_no_outage(home):
    for is_unfamiliar, seconds in [(True, 59), (False, 1), (True, 59), (False, 1), (True, 70)]:
        home.door.publish_result(ANSWER | {"unfamiliar": is_unfamiliar}, None)
        await home.wait(seconds)
    await home.outage(120, 40)
    assert home.told[0] == (181, "down", 1)
    told = [(event["problem"], event["state"]) for event in home.events]
    assert told == [("unfamiliar", "down"), ("offline", "down"), ("offline", "back")]


async def test_a_message_gives_the_name_the_cause_and_local_times(home):
    await home.outage(70, 20)
    times = {"since": "2026-07-01T20:00:00.000Z", "time": "2026-07-01T20:02:00.000Z", "stream_name": "Door"}
    down, back = (event | times for event in home.events)
    berlin = ZoneInfo("Europe/Berlin")
    assert health_message([down], berlin)[:2] == (
        "Door is down",
        "Door: Offline since 2026-07-01 22:00 CEST, because it stopped sending.",
    )
    late = health_message([down, back], berlin)  # the phone was out of reach for both
    assert late[:2] == (
        "Door is back",
        "Door: Working again, after being offline from 2026-07-01 22:00 CEST to 2026-07-01 22:02 CEST.",
    )
