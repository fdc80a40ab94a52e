"""Receivers that fail, and services that share a broker. Each test runs a front with its jobs."""

import asyncio
import hashlib
import json
import random
import time
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI

from stream_service.alerts import delivery
from stream_service.api.monitoring import monitoring_routes
from stream_service.api.notify import notify_routes
from stream_service.app.backend import Health
from stream_service.app.front import Front
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.history import AlertSearch
from stream_service.storage.outbox import Target
from stream_service.streams.config import StreamConfig
from stream_service.streams.listeners import StreamSummary
from tests.support.alerts import alert, ended
from tests.support.hand_driven import INFO
from tests.support.network import free_port
from tests.support.receivers import listening, mail_receiver, mosquitto, ntfy_receiver, webhook_receiver
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it for mail

PORT, OTHER = free_port(), free_port()
PHONE, HOOK = f"ntfy://127.0.0.1:{PORT}/secret-topic", f"http://127.0.0.1:{OTHER}/secret-token"
MQTT = {"host": "127.0.0.1", "port": PORT, "username": "home", "password": "hunter2"}
BACKEND = SimpleNamespace(
    health=lambda: Health(info=INFO), replicas=list, problems=lambda: asyncio.sleep(0, {})
)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_S", 0.005)
    monkeypatch.setattr(delivery, "_LONGEST_RETRY_S", 0.02)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)


@pytest.fixture
def store(store):
    store.connection.execute("PRAGMA synchronous = OFF")
    return store


@asynccontextmanager
async def running(database, cameras=(), **settings):
    settings = Settings(**settings)
    with closing(AlertStore(database, settings, "http://us")) as alerts:
        front, app = Front(settings, alerts, "http://us"), FastAPI()
        app.include_router(monitoring_routes(settings, BACKEND, front))
        app.include_router(notify_routes(settings))
        queries = parse_stream(
            {"queries": [{"kind": "yes_no", "prompt": "Is it?", "alert": {}}]}, Limits()
        ).queries
        for camera in cameras:
            config = StreamConfig("api", queries=tuple(queries))
            front.listeners.summary(StreamSummary(camera, config, frozenset(), True, False))
        tasks = [asyncio.create_task(job) for job in front.jobs(BACKEND)]
        try:
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://us") as http:
                yield SimpleNamespace(alerts=alerts, http=http)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await front.aclose()


async def add(service, *numbers, **fields):
    for number in numbers:
        started = alert(number, time.time(), description=f"#{number}", **fields)
        await service.alerts.start(started, b"jpeg", 0)
        await service.alerts.complete(started)
        await service.alerts.end(ended(started))


async def failing(service, count):
    """Returns `deliveries`, once it has this many receivers."""
    while len(found := (await service.http.get("/healthz")).json()["deliveries"]) != count:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return found


def told(messages):
    """Returns each message's alert, or else how many it counts."""
    lines = [message.message.splitlines() for message in messages]
    return [each[1] if len(each) > 1 else int(each[0].split()[0]) for each in lines]


def accepted(calls):
    return [(int(c.event["id"], 16), c.event["state"]) for c in calls if getattr(c, "status", 0) == 204]


def events(*numbers):
    return [(number, state) for number in numbers for state in ("started", "ended")]


async def test_new_alerts_do_not_make_a_refusing_receiver_be_asked_again(store, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_S", 1000)
    asked = []
    with (
        ntfy_receiver(PORT, lambda m: asked.append(m) or 403),
        webhook_receiver(OTHER, lambda _: 403) as calls,
    ):
        async with running(store, notify=[PHONE], webhooks=[{"url": HOOK}]) as service:
            await add(service, 1)
            await until(lambda: asked and calls)
            await add(service, *range(2, 40))
    assert (len(asked), len(calls)) == (1, 1)


@pytest.mark.parametrize("status", [403, 429])
async def test_after_an_outage_a_phone_gets_the_newest_and_a_count(store, monkeypatch, status):
    asked, is_mended = [], False
    with ntfy_receiver(PORT, lambda m: 200 if is_mended else asked.append(m) or status) as phone:
        async with running(store, notify=[PHONE]) as service:
            await add(service, *range(1, 31))
            await until(lambda: "#30" in told(asked))
            is_mended = True
            await until(lambda: len(phone) >= 6)
            assert set(told(phone)) == {"#30", "#29", "#28", "#27", "#26", 25}
            assert status == 403 or told(phone) == ["#30", "#29", "#28", "#27", "#26", 25]
            await failing(service, 0)
            await add(service, 31)
            await until(lambda: len(phone) == 7)
    assert told(phone)[-1] == "#31"


async def test_a_small_quota_goes_to_new_alerts_and_never_to_old_ones(store):
    quota = 0

    def respond(_):
        nonlocal quota
        quota, status = max(quota - 1, 0), 200 if quota else 429
        return status

    with ntfy_receiver(PORT, lambda m: asked.append(m) or respond(m)) as phone:
        asked = []
        async with running(store, notify=[PHONE]) as service:
            await add(service, *range(1, 21))
            for day in range(1, 4):
                asked.clear()
                await until(lambda: len(asked) > 2)
                quota = 2
                await until(lambda: len(phone) == 2 * day)  # noqa: B023
    assert told(phone) == ["#20", "#19", "#18", "#17", "#16", 15]


async def test_a_webhook_gets_every_event_in_order_after_it_has_refused_all(store):
    asked = []

    def respond(event):  # it is mended between two rounds of probes, each of which starts with the oldest
        asked.append((int(event["id"], 16), event["state"]))
        return 403 if asked.count((1, "started")) < 12 else 204

    with webhook_receiver(OTHER, respond) as calls:
        async with running(store, webhooks=[{"url": HOOK}]) as service:
            await add(service, *range(1, 21))
            await until(lambda: len(accepted(calls)) == 40)
    assert accepted(calls) == events(*range(1, 21)) and len(calls) - 40 <= 2 * 11


@pytest.mark.parametrize("seed", range(3))
async def test_alerts_that_are_refused_for_good_hold_back_no_others(store, seed):
    rng = random.Random(seed)
    bad, status, outage = rng.sample(range(1, 9), 3), (400, 403, 500)[seed], rng.randrange(20)
    good = [number for number in range(1, 9) if number not in bad]

    def respond(event):
        return status if len(calls) < outage or int(event["id"], 16) in bad else 204

    with webhook_receiver(OTHER, respond) as calls:
        async with running(store, webhooks=[{"url": HOOK}]) as service:
            await add(service, *range(1, 9))
            await until(lambda: len(accepted(calls)) == 10)
            assert sorted(accepted(calls), key=lambda pair: pair[0]) == events(*good)
            bad.remove(mended := max(bad))
            await until(lambda: len(accepted(calls)) == 12)
    assert accepted(calls)[-2:] == events(mended)


async def test_a_message_that_is_refused_for_good_holds_back_no_other(store):
    with ntfy_receiver(PORT, lambda message: 403 if "#2" in message.message else 200) as phone:
        async with running(store, notify=[PHONE]) as service:
            await add(service, 1, 2, 3)
            await until(lambda: len(phone) == 2)
    assert sorted(told(phone)) == ["#1", "#3"]


async def test_each_recipient_gets_an_alert_once_also_one_that_an_earlier_release_stored(store):
    address, refused = f"ntfy://127.0.0.1:{PORT}/good/bad", []
    former_key = hashlib.sha256(f"notify {address}".encode()).hexdigest()
    store.alerts.start(alert(1, time.time(), description="#1"), None, 0, [Target(former_key)])

    def respond(message):
        return refused.append(message) or 403 if message.topic == "bad" and len(refused) < 6 else 200

    with ntfy_receiver(PORT, respond) as phone:
        async with running(store, notify=[address]) as service:
            await add(service, 2)
            await until(lambda: len({(m.topic, m.message) for m in phone}) == 4)
    for topic in ("good", "bad"):
        assert sorted(told(message for message in phone if message.topic == topic)) == ["#1", "#2"]


async def test_each_mail_address_is_a_recipient(store):
    address = f"mailto://127.0.0.1:{PORT}?from=cam@example.com&to=a@example.com,b@example.com"
    async with running(store, notify=[address]) as service:
        await add(service, 1)
        names = [each["receiver"] for each in await failing(service, 2)]
        with mail_receiver(PORT) as mails:
            await failing(service, 0)
    assert names == [f"E-Mail (notify 1, recipient {number} of 2)" for number in (1, 2)]
    assert sorted(mail["To"] for mail in mails) == ["a@example.com", "b@example.com"]


@pytest.mark.parametrize(
    ("address", "count"),
    [
        ("tgram://123456789:abcdefg_hijklmnop/100/200/300", 3),
        ("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ/#a/#b", 2),
        ("rocket://me:pw@127.0.0.1/#channel/@user", 2),
        ("signal://127.0.0.1/15550000001/15550000002/15550000003?batch=yes", 1),
        ("gotify://127.0.0.1/token", 1),
    ],
)
def test_an_address_is_divided_where_each_recipient_takes_a_request(address, count):
    assert len(set(Settings(notify=[address]).notify[0].recipient_keys)) == count


async def test_healthz_names_failing_receivers_without_their_secrets(store):
    notify = [f"{PHONE}/fine"]
    with ntfy_receiver(PORT, lambda message: 200 if message.topic == "fine" else 403) as phone:
        mqtt = MQTT | {"port": OTHER}
        async with running(store, notify=notify, webhooks=[{"url": HOOK}], mqtt=mqtt) as service:
            await add(service, 1, 2)
            await until(lambda: len(phone) >= 2)
            found = await failing(service, 3)
    assert [(each["receiver"], each["waiting"]) for each in found] == [
        ("MQTT broker", 4),
        ("ntfy (notify 1, recipient 2 of 2)", 2),
        ("webhook 1", 4),
    ]
    assert [each["error"] for each in found[1:]] == ["it rejected an alert with 403", "it cannot be reached"]
    assert not any(secret in json.dumps(found) for secret in ("secret", "hunter2", "127.0.0.1"))


async def test_a_test_promises_pictures_only_where_they_arrive(store):
    notify = [PHONE, f"ntfy://127.0.0.1:{PORT}/plain", f"gotify://127.0.0.1:{OTHER}/token"]
    with (
        ntfy_receiver(PORT, lambda m: 400 if m.picture and m.topic == "plain" else 200) as phone,
        webhook_receiver(OTHER, lambda _: 200) as gotify,
    ):
        async with running(store, notify=notify) as service:
            results = (await service.http.post("/v1/notify/test")).json()["results"]
    texts = {message.topic: message.message for message in phone} | {"gotify": gotify[0].event["message"]}
    assert [name for name, text in texts.items() if "picture" in text] == ["secret-topic"]
    assert [result["pictures"] for result in results] == [True, False, False]


async def test_the_pages_own_stream_is_called_webcam(store):
    with ntfy_receiver(PORT) as phone:
        async with running(store, notify=[PHONE]) as service:
            for number, stream in enumerate(
                ("page-31382", "page-31382-a1b2c3", "page-31382-file1a2b", "page-one")
            ):
                await add(service, number, stream=stream)
            await until(lambda: len(phone) == 4)
            listed, _ = await service.alerts.find(AlertSearch(text="webcam"))
    assert [message.title for message in phone] == ["Webcam", "Webcam", "Video file", "page-one"]
    assert [each["stream_name"] for each in listed] == ["Webcam", "Webcam"]


@pytest.mark.peers
@pytest.mark.parametrize("is_restarted", [False, True])
async def test_an_expired_alerts_picture_leaves_the_broker(store, tmp_path, monkeypatch, is_restarted):
    monkeypatch.setattr("stream_service.storage.alerts._PRUNE_AT_MOST_EACH_S", 0.01)
    monkeypatch.setattr("stream_service.storage.alerts._PRUNE_EACH_S", 0.01)
    mqtt = MQTT | {"prefix": "vlmstream"}
    store.alerts.start(alert(1), b"jpeg", 0, [])  # long ago, and kept while it is open
    with mosquitto(tmp_path, PORT, "hunter2") as heard:
        pictures = heard.setdefault("vlmstream/door/snapshot", [])
        async with running(store, ["door"], mqtt=mqtt) as service:
            await until(lambda: b"jpeg" in pictures)
            if not is_restarted:
                await service.alerts.end(ended(alert(1)))
                await until(lambda: pictures[-1] == b"")
        if is_restarted:
            store.alerts.end(ended(alert(1)), [])
            store.alerts.prune(time.time(), 1e9)
            async with running(store, ["door"], mqtt=mqtt):
                await until(lambda: pictures[-1] == b"")


@pytest.mark.peers
async def test_two_services_share_a_broker_and_the_first_keeps_its_topics(store, tmp_path):
    def online(heard):
        return {topic for topic, payloads in heard.copy().items() if payloads[-1:] == [b"online"]}

    (tmp_path / "second").mkdir()
    with mosquitto(tmp_path, PORT, "hunter2") as heard, closing(Database(tmp_path / "second")) as other:
        async with running(store, ["door"], mqtt=MQTT):
            await until(lambda: "vlmstream/status" in online(heard))
            async with running(other, ["yard"], mqtt=MQTT):
                await until(lambda: len(online(heard)) == 4)
                with listening(PORT, "hunter2") as retained:
                    await until(lambda: len(online(retained)) == 4)
        assert heard["vlmstream/status"] == [b"online", b"offline"][: len(heard["vlmstream/status"])]
    (moved,) = [topic.split("/")[0] for topic in online(retained) if "/yard/" in topic]
    assert moved.startswith("vlmstream-") and "vlmstream/door/availability" in online(retained)
    assert not any(topic.startswith("vlmstream/yard") for topic in heard)
    config = json.loads(heard[f"homeassistant/image/{moved}/yard/config"][-1])
    assert config["image_topic"] == f"{moved}/yard/snapshot"

    # It keeps its prefix when it is the first to reach a broker that has forgotten all.
    with mosquitto(tmp_path, PORT, "hunter2") as heard, closing(Database(tmp_path / "second")) as other:
        async with running(other, ["yard"], mqtt=MQTT):
            await until(lambda: f"{moved}/status" in online(heard))
