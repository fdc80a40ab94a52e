import asyncio
import hmac
import json
import random
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from stream_service.api.alerts import Filters
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.folder import open_store
from stream_service.storage.history import AlertSearch, find
from stream_service.storage.labels import StreamLabel
from stream_service.storage.migrations import migrate
from stream_service.storage.outbox import Target
from stream_service.storage.retention import Record, over_budget
from stream_service.storage.schema import FILE, SCHEMA
from stream_service.storage.streams import StreamStore
from stream_service.validation import validate
from tests.support.alerts import alert, ended, unsent
from tests.support.waiting import until


def numbers(store, **search):
    return [int(found["id"], 16) for found in find(store, AlertSearch(**search))[0]]


def test_pages_give_each_alert_once_newest_first(store):
    rng = random.Random(0)
    times = {number: rng.randrange(8) + 0.1 for number in range(30)}
    for number, seconds in times.items():
        store.alerts.start(alert(number, seconds), None, 0, [])
    found, after = find(store, AlertSearch(limit=7))
    while after:
        store.alerts.start(alert(100 + len(found)), None, 0, [])  # new ones come meanwhile
        page, after = find(store, AlertSearch(limit=7, after=after))
        found += page
    assert [int(each["id"], 16) for each in found] == sorted(times, key=lambda n: (times[n], n))[::-1]


def test_search(store):
    store.alerts.start(alert(1, prompt="Is there a package?"), None, 0, [])
    store.alerts.start(alert(2, stream="yard", value="100% wet"), None, 0, [])
    store.alerts.start(alert(3, query="p"), None, 0, [])
    store.alerts.describe(alert(3, query="p", description="A man in the CAFÉ with a package."))
    assert numbers(store, text="PACKAGE") == [3, 1] and numbers(store, text="café man") == [3]
    assert (
        numbers(store, text="100%")
        == numbers(store, stream="yard")
        == numbers(store, since=2, until=3)
        == [2]
    )
    assert numbers(store, query="p") == [3] and numbers(store, text="' OR 1=1 --") == []


def test_search_matches_ids(store):
    store.alerts.start(alert(1, stream="back-yard", query="parcel"), None, 0, [], StreamLabel("Garden"))
    store.alerts.start(alert(2), None, 0, [])
    for typed in ("back-yard", "PARCEL garden", alert(1)["id"]):
        assert numbers(store, text=typed) == [1]
    with pytest.raises(InputError, match="unknown key 'q'"):
        validate(Filters, {"q": "parcel"}, "bad_request")


def test_a_cooldown_mutes_both_ends_of_an_alert_and_keeps_it(store):
    for number in (10, 30, 69, 70):
        store.alerts.start(
            alert(number), None, 60, targets := [Target("hook"), Target("broker", has_cooldown=False)]
        )
        store.alerts.end(ended(alert(number)), targets)
    assert [int(event["id"], 16) for event in unsent(store, "hook")] == [10, 10, 70, 70]
    assert numbers(store) == [70, 69, 30, 10] and len(unsent(store, "broker")) == 8


def test_retention_by_age_and_size_spares_what_is_open(store):
    for number in range(1, 7):
        store.alerts.start(alert(number), bytes(100_000), 0, [Target("hook")])
        if number != 1:
            store.alerts.end(ended(alert(number)), [])
    store.alerts.prune(oldest=3, most_bytes=1e9)
    assert numbers(store) == [6, 5, 4, 3, 1]
    store.alerts.prune(oldest=0, most_bytes=250_000)
    assert numbers(store) == [6, 5, 1] and len(unsent(store, "hook")) == 6
    assert {file.stem.lstrip("0") for file in store.alerts.images.folder.iterdir()} == {"6", "5", "1"}


def test_a_noisy_camera_pushes_out_only_its_own_alerts(store):
    for number in range(1, 21):
        store.alerts.start(
            started := alert(number, stream="quiet" if number < 3 else "door"), bytes(9000), 0, []
        )
        store.alerts.end(ended(started), [])
    assert store.alerts.prune(oldest=0, most_bytes=60_000) == {"door"}
    assert numbers(store) == [20, 19, 18, 17, 2, 1]


@pytest.mark.parametrize("seed", range(20))
def test_what_is_kept_fits_and_no_stream_within_its_share_loses_anything(seed):
    rng = random.Random(seed)
    records = [Record(str(n), rng.choice("aaaabbc"), rng.randrange(1, 100)) for n in range(40)]
    deleted = list(over_budget(records, room := rng.randrange(2500)))
    assert sum(each.size for each in records if each not in deleted) <= room
    for stream in "abc":
        own, lost = ([each for each in some if each.stream == stream] for some in (records, deleted))
        assert lost == own[: len(lost)] and not (lost and sum(each.size for each in own) <= room / 3)


def test_a_cooldown_belongs_to_a_wording(store):
    for number, prompt in enumerate(["A cat?", "A dog?", "A dog?", "A cat?"]):
        store.alerts.start(alert(number, prompt=prompt), None, 60, [Target("hook")])
    assert [event["prompt"] for event in unsent(store, "hook")] == ["A cat?", "A dog?"]


def test_deleting_an_alert_deletes_its_unsent_events(store):
    for number in (1, 2):
        store.alerts.start(alert(number), None, 0, [Target("hook")])
        store.alerts.end(ended(alert(number)), [Target("hook")])
    store.alerts.delete(alert(1)["id"])
    assert [int(event["id"], 16) for event in unsent(store, "hook")] == [2, 2]


def test_rejected_alerts_are_bounded_and_push_no_real_one_out(store, monkeypatch):
    monkeypatch.setattr("stream_service.storage.alert_table._MOST_REJECTED", 3)
    store.alerts.start(alert(1), bytes(90_000), 0, [])
    store.alerts.end(ended(alert(1)), [])
    for number in range(2, 9):
        store.alerts.hold(alert(number, query="p" if number == 2 else "q"), bytes(8_000))
        if number != 3:
            store.alerts.reject(alert(number)["id"])
    store.alerts.prune(oldest=0, most_bytes=1e9)
    assert numbers(store, rejected=True) == [8, 7, 6, 2]
    store.alerts.prune(oldest=0, most_bytes=95_000)
    assert (numbers(store), numbers(store, rejected=True)) == ([1], [8])
    assert [each["id"] for each in store.alerts.pending()] == [
        alert(3)["id"]
    ] and store.alerts.unended() == []
    assert len(list(store.alerts.images.folder.iterdir())) == 3


def test_what_a_kill_leaves_is_tidied_and_no_whole_picture_is_deleted(store):
    store.alerts.start(alert(1), b"stored", 0, [])
    stored, folder = store.alerts.images.path(alert(1)["id"]), store.alerts.images.folder
    stored.rename(stored.with_suffix(".part"))
    for name in (f"{'e' * 32}.part", f"{'f' * 32}.jpg", "mine.jpg"):
        (folder / name).touch()
    assert store.alerts.tidy_images() == 1
    assert {file.name for file in folder.iterdir()} == {stored.name, f"{'f' * 32}.jpg", "mine.jpg"}


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_bytes(b"")])
async def test_pictures_outlast_the_loss_of_the_database(tmp_path, caplog, lose):
    with closing(Database(tmp_path)) as store:
        store.alerts.start(alert(1), b"jpeg", 0, [])
    lose(tmp_path / FILE)
    for _ in range(2):  # at the second start, the new database looks like any other
        caplog.clear()
        with closing(Database(tmp_path)) as store, closing(AlertStore(store, Settings(), "")) as alerts:
            upkeep = asyncio.create_task(alerts.keep_within_limits())
            await until(lambda: "1 images in" in caplog.text)
            upkeep.cancel()
        assert store.alerts.images.path(alert(1)["id"]).read_bytes() == b"jpeg"


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).parent.glob("format_*.sql")), ids=lambda file: file.stem
)
def test_each_format_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.executescript(dump.read_text())
    with closing(Database(tmp_path)) as store:
        door = parse_stream(StreamStore(store).stored["door"], Limits())
        assert (door.origin.password, door.queries[0].alert.for_s, door.change_gate) == ("p@ss", 1, True)
        newer, older = find(store, AlertSearch())[0]
        assert (newer["state"], older["state"], older["description"]) == ("started", "ended", "A cat.")
        assert [each["id"] for each, _ in store.alerts.unended()] == [newer["id"]]
        assert [event["state"] for event in unsent(store, "hook")] == ["started", "ended", "started"]
        assert numbers(store, text="door CAT") == [1]
        assert store.secrets.sign("") == hmac.new(b"not a secret", b"", "sha256").hexdigest()[:32]


def test_a_stored_rule_without_gap_s_goes_on_meaning_never(tmp_path):
    def door(**gap):
        ruled = {"kind": "yes_no", "prompt": 'Is "é\\" 猫?', "crop": {"x_min": 0.1 + 0.2}}
        queries = [
            ruled | {"alert": {"for_s": 1.0, **gap}},
            {"kind": "caption"},
            ruled | {"alert": {"gap_s": 5}},
        ]
        return {"source": "rtsp://127.0.0.1:1/a", "name": None, "queries": queries}

    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        migrate(db, SCHEMA, 4)
        rows = [("door", json.dumps(door())), ("bare", '{"queries": []}')]
        db.executemany("INSERT INTO streams VALUES (?, ?)", rows)
    with closing(Database(tmp_path)) as store:
        assert StreamStore(store).stored == {"door": door(gap_s=None), "bare": {"queries": []}}


def test_a_change_gate_that_was_stored_as_off_is_now_unset(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        migrate(db, SCHEMA, 4)
        rows = [("on", '{"change_gate": true}'), ("off", '{"change_gate": false}')]
        db.executemany("INSERT INTO streams VALUES (?, ?)", rows)
    with closing(Database(tmp_path)) as store:
        assert StreamStore(store).stored == {"on": {"change_gate": True}, "off": {}}


def test_the_folder_is_the_owners_and_one_services(tmp_path):
    settings = Settings(data_dir=tmp_path / "data", port=9000)
    with open_store(settings) as first:
        first.alerts.start(alert(1), b"jpeg", 0, [])
        with pytest.raises(InputError, match=r"another service uses .* --data-dir$"), open_store(settings):
            pass
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o77 == 0 for path in tmp_path.rglob("*"))


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / FILE)) as db:
        db.execute("PRAGMA user_version = 99")
    data = file.read_bytes()
    with pytest.raises(InputError, match="from a later vlmstream"), open_store(Settings(data_dir=tmp_path)):
        pass
    assert file.read_bytes() == data
