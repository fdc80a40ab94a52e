"""Stored moments and embeddings: what a search finds, and what is deleted."""

import time
from contextlib import closing

import numpy as np
import pytest

from stream_service.storage import embeddings
from stream_service.storage.database import Database
from stream_service.storage.embeddings import Embedding, Scope
from stream_service.storage.moments import FILE, MomentFile
from tests.support.alerts import alert

AXIS = np.eye(8, dtype=np.float32)[0]
ALONG = Embedding(AXIS, "model", "[]")


@pytest.fixture
def moments(store, tmp_path):
    with closing(MomentFile(tmp_path, store.clock, 500_000)) as moments:
        yield moments


def found(table, scope=Scope(), limit=1000):  # noqa: B008
    return table.nearest(AXIS, scope, limit)


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.glob(f"{FILE}*"))


def test_a_search_finds_the_largest_dot_products_through_any_additions_and_deletions(moments, monkeypatch):
    monkeypatch.setattr(embeddings, "_BLOCK_ROWS", 4)
    chance, kept = np.random.default_rng(0), {}
    for second in range(150):
        vector, stream = chance.normal(size=8).astype(np.float32), str(chance.choice(["door", "yard"]))
        vector /= np.linalg.norm(vector)
        moments.add(stream, second, b"jpeg", ALONG._replace(vector=vector))
        kept[stream, second] = vector[0]
        if chance.random() < 0.3:
            stream, gone = list(kept)[chance.integers(len(kept))]
            assert moments.erase(stream, gone, gone) == 1
            del kept[stream, gone]
        if chance.random() < 0.2:
            moments.embeddings.refresh()
        since, until = sorted(chance.integers(0, second + 2, 2).tolist())
        in_scope = [key for key in kept if key[0] == "door" and since <= key[1] < until]
        dots = found(moments.embeddings, Scope("door", since, until), 5).dots
        best = {key: kept[key] for key in sorted(in_scope, key=kept.get)[-5:]}
        assert {(each.stream, each.time): dot for each, dot in dots.items()} == pytest.approx(best, abs=1e-4)


def test_a_busy_camera_loses_its_oldest_moments_and_a_quiet_one_none(moments, tmp_path):
    moments.add("quiet", 0, bytes(10_000), ALONG)
    for second in range(200):
        moments.add("busy", second, bytes(10_000), ALONG)
    moments.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert 400_000 < (tmp_path / FILE).stat().st_size <= 500_000
    busy = sorted(each.time for each in found(moments.embeddings, Scope("busy")).dots)
    assert busy == list(range(200 - len(busy), 200)) and len(found(moments.embeddings).dots) == len(busy) + 1


def test_expired_and_erased_moments_leave_no_trace(moments, tmp_path):
    moments.prune()
    assert not moments.erase("door") and not on_disk(tmp_path)
    for stream, days in [("old", 31), ("door", 0), ("yard", 29)]:
        moments.add(stream, time.time() - days * 86400, f"<{stream}>".encode() * 500, ALONG)
    moments.prune()
    moments.erase("door")
    assert [word for word in (b"<old>", b"<door>", b"<yard>") if word in on_disk(tmp_path)] == [b"<yard>"]
    assert moments.one("SELECT count(*) FROM embeddings") == 1


def test_only_announced_alerts_with_a_picture_are_indexed_and_an_embedding_goes_with_its_alert(store):
    table = store.embeddings
    for number, jpeg in enumerate([b"jpeg", b"jpeg", None, b"unreadable"]):
        store.alerts.start(alert(number), jpeg, 0, [])
    store.alerts.hold(alert(9), b"jpeg")
    assert [int(each.id, 16) for each in table.missing(10)] == [3, 1, 0] and found(table) == ({}, 3)
    for entry in table.missing(10):
        table.add(entry.id, ALONG._replace(vector=None) if entry.time == 3 else ALONG)
    store.alerts.delete(alert(1)["id"])
    table.add(alert(1)["id"], ALONG)  # it was being embedded meanwhile
    assert [each.time for each in found(table).dots] == [0] and table.missing(10) == []
    assert store.one("SELECT count(*) FROM embeddings") == 2


def test_a_new_alert_does_not_inherit_the_embedding_of_one_that_a_recovery_lost(tmp_path):
    with closing(Database(tmp_path)) as store:
        store.commit(("INSERT INTO embeddings VALUES (1, 1, 'model', '[]', ?)", bytes(16)))
    with closing(Database(tmp_path)) as store:
        store.alerts.start(alert(5), b"jpeg", 0, [])
        assert found(store.embeddings) == ({}, 1)


def test_embeddings_of_another_model_or_mask_are_made_again(moments):
    table = moments.embeddings
    for stream in ("door", "yard"):
        moments.add(stream, 0, b"jpeg", ALONG)
    assert len(found(table).dots) == 2
    table.drop_outdated("model", {"door": "[[0]]", "yard": "[]"})
    assert [each.stream for each in found(table).dots] == ["yard"]
    table.drop_outdated("narrower", {})
    table.add(table.missing(1)[0].id, Embedding(AXIS[:3], "narrower", "[]"))
    dots, unindexed = table.nearest(AXIS[:3], Scope(), 9)
    assert (list(dots.values()), unindexed) == ([1], 1)
