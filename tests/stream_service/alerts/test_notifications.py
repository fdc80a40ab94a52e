import asyncio
import io
import logging
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, closing

import pytest

from stream_service.alerts import delivery, watch_store
from stream_service.alerts.message import alert_message, trial_message
from stream_service.alerts.notifications import Notifier, notifiers, send_trials
from stream_service.alerts.senders import senders
from stream_service.alerts.watch_store import WatchStore
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.labels import StreamLabel
from stream_service.storage.schema import FILE
from stream_service.validation import validate
from tests.support.alerts import alert, ended
from tests.support.network import free_port
from tests.support.receivers import mail_receiver, ntfy_receiver, webhook_receiver
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it for mail

NTFY, OTHER, MAIL = free_port(), free_port(), free_port()
PHONE = f"ntfy://me:hunter2@127.0.0.1:{NTFY}/secret-topic"
MAILBOX = f"mailto://127.0.0.1:{MAIL}?from=cam@example.com&to=me@example.com"
MARKUP = "<img src=x> **bold** [a](http://b) @everyone"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)


@pytest.fixture
def log(caplog):
    """What reaches the root logger, as a service's log does. `caplog` hears every logger."""
    caplog.set_level(logging.INFO)
    logging.root.addHandler(handler := logging.StreamHandler(io.StringIO()))
    yield handler.stream
    logging.root.removeHandler(handler)


@asynccontextmanager
async def sending(database, **settings):
    settings = Settings(**settings)
    with closing(AlertStore(database, settings, "http://us")) as store:
        store.labels["door"] = StreamLabel("Tür 門")
        tasks = [asyncio.create_task(job) for job in senders(settings, store)]
        try:
            yield store
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def whole(sink, started, cooldown_s=0):
    await sink.start(started | {"description": None}, b"jpeg %b" % started["id"][-1].encode(), cooldown_s)
    await sink.complete(started)
    await sink.end(ended(started))


async def test_a_phone_and_a_mailbox_get_the_start_with_its_picture_and_markup_stays_text(store):
    markdown = f"ntfy://127.0.0.1:{OTHER}/topic?format=markdown"
    with ntfy_receiver(NTFY) as phone, ntfy_receiver(OTHER) as rich, mail_receiver(MAIL) as mails:
        async with sending(store, notify=[PHONE, markdown, f"{MAILBOX}&format=html"]) as alerts:
            for number in (1, 2):
                await whole(alerts, alert(number, description=MARKUP))
            await until(lambda: len(phone) == len(rich) == len(mails) == 2)
    assert [m.picture for m in phone] == [m.pictures[0] for m in mails] == [b"jpeg 1", b"jpeg 2"]
    assert phone[0].title == mails[0]["Subject"] == "Tür 門" and "X-Icon" not in phone[0].headers
    assert phone[0].message.splitlines()[:2] == ["Is it? Yes", MARKUP.replace("@", "@\u200b")]
    assert "\\*\\*bold\\*\\* \\[a\\]" in rich[0].message
    html = mails[0].get_body(["html"]).get_content()
    assert "&lt;img" in html and "<img src=x" not in html


async def test_an_outage_loses_nothing_delays_no_other_and_shows_no_secret(store, tmp_path, log):
    faults, is_over = [429, 503], threading.Event()
    stuck = f"ntfy://127.0.0.1:{OTHER}/stuck?rto=100"
    with mail_receiver(MAIL) as mails, ntfy_receiver(OTHER, lambda _: is_over.wait() and 200):
        try:
            async with sending(store, notify=[stuck, PHONE, MAILBOX]) as alerts:
                for number in (1, 2, 3):
                    await whole(alerts, alert(number))
                await until(
                    lambda: len(mails) == 3 and "ntfy (notify 2): it cannot be reached" in log.getvalue()
                )
                with ntfy_receiver(NTFY, lambda _: faults.pop() if faults else 200) as phone:
                    await until(lambda: "has all its alerts" in log.getvalue())
        finally:
            is_over.set()
    assert [message.picture for message in phone] == [b"jpeg 3", b"jpeg 2", b"jpeg 1"]
    assert "it answered 503" in log.getvalue()
    for secret in ("hunter2", "secret-topic"):
        assert secret not in log.getvalue() and secret.encode() not in (tmp_path / FILE).read_bytes()


async def test_filters_and_cooldowns(store):
    notify = [{"url": PHONE, "streams": ["door"]}, {"url": PHONE, "queries": ["cat"]}]
    with ntfy_receiver(NTFY) as phone:
        async with sending(store, notify=notify) as alerts:
            await whole(alerts, alert(1, query="cat"), 60)
            await whole(alerts, alert(2, query="cat"), 60)
            await whole(alerts, alert(3, stream="yard"))
            await whole(alerts, alert(4, stream="yard", query="cat"))
            await until(lambda: phone and phone[-1].title == "yard")
    assert [message.picture for message in phone] == [b"jpeg 1", b"jpeg 4"]


@pytest.mark.parametrize("turns", range(4))
async def test_a_stop_is_not_lost_when_it_comes_as_a_message_is_accepted(monkeypatch, turns):
    reply = asyncio.get_running_loop().create_future()
    monkeypatch.setattr(asyncio, "wrap_future", lambda _: reply)
    monkeypatch.setattr(Notifier, "_notify", lambda *_: None)

    async def send_and_go_on():
        await notifiers(Settings(notify=[PHONE]).notify[0])[0].send(trial_message())
        await asyncio.sleep(1)

    task = asyncio.create_task(send_and_go_on())
    await asyncio.sleep(0)
    reply.set_result(None)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_server_without_attachments_gets_the_text(store, log):
    with ntfy_receiver(NTFY, lambda message: 400 if message.picture else 200) as phone:
        async with sending(store, notify=[PHONE]) as alerts:
            await whole(alerts, alert(1))
            await until(lambda: "got only the text" in log.getvalue())
    assert [message.message.splitlines()[0] for message in phone] == ["Is it? Yes"]


async def test_a_test_says_how_each_service_fared():
    settings = Settings(notify=[PHONE, f"ntfy://127.0.0.1:{OTHER}/secret-topic", MAILBOX])
    with ntfy_receiver(NTFY) as phone, ntfy_receiver(OTHER, lambda _: 403):
        trials = await send_trials(settings.notify)
    assert [tuple(trial.values()) for trial in trials] == [
        ("ntfy", True, None, True),
        ("ntfy", False, "it rejected an alert with 403", True),
        ("E-Mail", False, "it cannot be reached, or refused the login or the message", True),
    ]
    assert phone[0].picture.startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"notify": ["nothing://hunter2@host"]}, "Apprise cannot use"),
        ({"notify": ["tgram://hunter2"]}, "Apprise cannot use"),
        ({"notify": [{"url": PHONE, "streams": []}]}, "streams"),
        ({"webhooks": [{"url": "http://h/", "headers": {"A": "hunter2\nB: c"}}]}, "one line"),
        ({"webhooks": [{"url": "http://h/", "headers": {"Bearer hunter2": "x"}}]}, "a header's name"),
        ({"webhooks": [{"url": "http://h/", "headers": {"X-Vlmstream-Alert": "x"}}]}, "set by the service"),
        ({"webhooks": [{"url": "http://h/", "on": "start"}]}, "'started'"),
    ],
)
def test_a_mistake_is_named_without_its_secret(settings, cause, log):
    with pytest.raises(InputError, match=cause) as refusal:
        validate(Settings, settings, "bad_settings")
    assert "hunter2" not in str(refusal.value) + log.getvalue()


def test_apprise_is_not_loaded_unless_it_is_used():
    program = "import sys, stream_service.alerts.senders; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


async def test_a_webhook_gets_its_headers_and_only_the_state_that_it_is_on(store):
    hook = {
        "url": f"http://127.0.0.1:{OTHER}/",
        "on": "ended",
        "headers": {"Authorization": "Bearer hunter2"},
    }
    with webhook_receiver(OTHER) as calls:
        async with sending(store, webhooks=[hook]) as alerts:
            await whole(alerts, alert(1))
            await until(lambda: calls)
    assert [(call.event["state"], call.headers["Authorization"]) for call in calls] == [
        ("ended", "Bearer hunter2")
    ]
    assert "hunter2" not in repr(Settings(webhooks=[hook], notify=[PHONE]))


@pytest.mark.parametrize(
    ("fields", "line"),
    [
        ({"kind": "detect", "prompt": "car", "value": [{}, {}]}, "car: 2 found"),
        ({"kind": "detect", "prompt": "car", "value": [{}], "direction": "in"}, "car: crossed the line (in)"),
        ({"kind": "json", "value": {"a": "é"}}, 'Is it? {"a": "é"}'),
        ({"kind": "caption", "prompt": None, "value": "A\ncat" + "." * 999}, "A cat" + "." * 294 + "…"),
        ({"verified": None}, "Not verified: the second model gave no answer."),
    ],
)
def test_what_a_message_says(fields, line):
    assert line in alert_message(alert(1, **fields), "door", None).body.splitlines()


async def test_a_command_sends_all_before_it_ends_and_counts_cooldowns_in_video_time(store):
    settings, faults = Settings(notify=[PHONE], webhooks=[{"url": f"http://127.0.0.1:{OTHER}/"}]), [503]
    sink = WatchStore(store, settings, None, "hall.mp4", is_recording=True)
    with (
        ntfy_receiver(NTFY, lambda _: faults.pop() if faults else 200) as phone,
        webhook_receiver(OTHER) as calls,
    ):
        async with sink.sending():
            for number, pts in enumerate((0, 30, 60)):
                await whole(sink, alert(number, time.time(), pts=pts), 60)
    assert sorted((m.title, m.picture) for m in phone) == [("hall.mp4", b"jpeg 0"), ("hall.mp4", b"jpeg 2")]
    assert [call.event["pts"] for call in calls] == [0, 0, 60, 60]


async def test_a_command_says_what_it_could_not_send(store, monkeypatch, log):
    monkeypatch.setattr(watch_store, "PATIENCE_S", 0.01)
    sink = WatchStore(store, Settings(notify=[PHONE]), None, "watch", is_recording=False)
    async with sink.sending():
        await whole(sink, alert(1))
    assert "1 events for webhooks or notified services were not sent" in log.getvalue()
