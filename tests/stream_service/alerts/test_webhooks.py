import asyncio
import threading
from contextlib import closing

import pytest

from stream_service.alerts import delivery, webhooks
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from tests.support.alerts import alert, ended
from tests.support.network import free_port
from tests.support.receivers import webhook_receiver
from tests.support.waiting import until

PORT = free_port()


@pytest.fixture
async def archive(store, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_S", 0.01)
    settings = Settings(webhooks=[{"url": f"http://127.0.0.1:{PORT}/token"}])
    with closing(AlertStore(store, settings, "http://us")) as archive:
        sending = asyncio.create_task(webhooks.WebhookSender(settings.webhooks[0], archive).run())
        yield archive
        sending.cancel()
        await asyncio.wait([sending])


async def whole_alert(archive, number):
    await archive.start(alert(number), b"jpeg", 0)
    await archive.complete(alert(number))
    await archive.end(ended(alert(number)))


def accepted(calls):
    return [(int(c.event["id"], 16), c.event["state"]) for c in calls if getattr(c, "status", 0) == 204]


async def test_a_receiver_that_fails_and_hangs_gets_everything_in_order(archive, monkeypatch, caplog):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 1.0)
    faults, over = [503, None, 429], threading.Event()

    def respond(_):
        return (faults.pop() or (over.wait() and 500)) if faults else 204

    with webhook_receiver(PORT, respond) as calls:
        for number in (1, 2):
            await whole_alert(archive, number)
        await until(lambda: (2, "ended") in accepted(calls))
        over.set()
    assert list(dict.fromkeys(accepted(calls))) == [
        (1, "started"),
        (1, "ended"),
        (2, "started"),
        (2, "ended"),
    ]
    assert "did not answer within 1 s" in caplog.text and "token" not in caplog.text


async def test_one_that_is_rejected_or_undescribed_holds_back_only_itself(archive):
    rejected = {alert(1)["id"]}
    with webhook_receiver(PORT, lambda event: 400 if event["id"] in rejected else 204) as calls:
        await whole_alert(archive, 1)
        await archive.start(alert(2), b"jpeg", 0)
        await whole_alert(archive, 3)
        await until(lambda: len(accepted(calls)) == 2)
        assert accepted(calls) == [(3, "started"), (3, "ended")]
        rejected.clear()
        await until(lambda: len(accepted(calls)) == 4)
        await archive.complete(alert(2, description="A cat."))
        await until(lambda: len(accepted(calls)) == 5)
    assert accepted(calls)[2:] == [(1, "started"), (1, "ended"), (2, "started")]
    assert calls[-1].event["description"] == "A cat." and calls[-1].event["snapshot"].startswith(
        "http://us/v1/"
    )
