import random
from contextlib import closing

import pytest

from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.folder import open_store
from stream_service.storage.history import AlertSearch, find
from stream_service.storage.migrations import Schema
from stream_service.storage.outbox import Target
from stream_service.storage.schema import FILE
from stream_service.storage.sqlite_file import SqliteFile
from tests.support.alerts import alert
from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries

PAGE, ALERTS = 4096, 60


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with closing(Database(folder)) as database:
        database.connection.execute("PRAGMA synchronous = OFF")
        database.commit(("INSERT INTO streams VALUES ('door', ?)", '{"queries": [], "change_gate": false}'))
        for number in range(ALERTS):
            database.alerts.start(alert(number, description="A cat."), None, 0, [Target("hook")])
    return (folder / FILE).read_bytes()


def test_whichever_page_is_damaged_the_file_is_kept_and_the_rest_goes_on(sound, tmp_path):
    rng, losses = random.Random(0), []
    for page in range(len(sound) // PAGE):
        (folder := tmp_path / str(page)).mkdir()
        start = page * PAGE + rng.choice([0, 0, PAGE - 600])  # its header too, or only its rows
        data = sound[:start] + rng.randbytes((page + 1) * PAGE - start) + sound[(page + 1) * PAGE :]
        (folder / FILE).write_bytes(data)
        with open_store(Settings(data_dir=folder)) as database:
            if not database.damage:  # the page had nothing there
                continue
            kept = len(find(database, AlertSearch(text="cat", limit=500))[0])
            assert kept == len(database.alerts.unended())
            losses.append(0 if b"CREATE TABLE" in sound[page * PAGE :][:PAGE] else ALERTS - kept)
            database.alerts.start(alert(999), None, 0, [])
        with open_store(Settings(data_dir=folder)) as database:
            assert len(database.alerts.unended()) == kept + 1 and "is damaged" in database.damage
        assert (folder / FILE).read_bytes() == data
    # Besides the list of tables, only the first page and the alerts' root page lead to more than one page.
    assert len(losses) > 20 and sum(loss > 15 for loss in losses) <= 2


def test_the_service_answers_and_names_the_cause(sound, tmp_path):
    at = sound.index(b'"description": "A cat."') // PAGE * PAGE
    (tmp_path / FILE).write_bytes(sound[:at] + b"\xff" * PAGE + sound[at + PAGE :])
    with (
        serving(tmp_path / "log", "--data-dir", tmp_path, fake=True) as server,
        server.socket("door") as socket,
    ):
        set_queries(socket, {"kind": "yes_no", "prompt": "Is it?", "alert": {}})
        socket.send(encode(flat(255)))
        while (event := next_event(socket, "alert"))["state"] != "started":
            pass
        assert server.http.get("/v1/alerts").json()["alerts"][0]["id"] == event["id"]
        assert server.stream("door")["origin"] == "api"
        assert (cause := server.http.get("/healthz").json()["storage"]).startswith(f"{FILE} is damaged")
    assert cause in server.log.read_text()


async def test_damage_that_appears_while_running_is_named_and_recovered(sound, tmp_path, caplog):
    at = sound.index(b'"description": "A cat."') // PAGE * PAGE
    (tmp_path / FILE).write_bytes(sound)
    with closing(Database(tmp_path)) as database:
        store = AlertStore(database, Settings(), "")
        (tmp_path / FILE).write_bytes(damaged := sound[:at] + b"\xff" * PAGE + sound[at + PAGE :])
        await database.read(database.execute, "PRAGMA shrink_memory")
        found, _ = await store.find(AlertSearch(text="cat", limit=500))
        assert ALERTS - 15 < len(found) < ALERTS
        assert "is damaged" in database.failure and database.failure in caplog.text
    assert (tmp_path / FILE).read_bytes() == damaged


@pytest.mark.parametrize("key", ["(a, b))", "(a, b)) WITHOUT ROWID"])
@pytest.mark.parametrize("seed", range(3))
def test_a_new_table_is_recovered_but_for_the_rows_of_its_bad_pages(tmp_path, key, seed):
    schema = Schema(
        "notes", [f"CREATE TABLE notes (a INTEGER, b INTEGER, text TEXT, PRIMARY KEY {key}"], (), "copy"
    )
    rows = [(a, 10**15 + b * 10**6, f"<{a} {b}>".ljust(100)) for a in (1, 2, 3) for b in range(200)]
    with closing(SqliteFile(path := tmp_path / "notes.sqlite3", schema)) as file:
        file.commit(*(("INSERT INTO notes VALUES (?, ?, ?)", *row) for row in rows))
    data = bytearray(path.read_bytes())
    leaves = [
        at for at in range(PAGE, len(data), PAGE) if data[at] in (10, 13) and b">   " in data[at : at + PAGE]
    ]
    for at in ([leaves[0]], [leaves[-1]], random.Random(seed).sample(leaves, 2))[seed]:
        data[at : at + PAGE] = bytes(PAGE)
    path.write_bytes(data)
    with closing(SqliteFile(path, schema)) as file:
        kept = file.open(check=True).execute("SELECT * FROM notes").fetchall()
    assert kept == sorted(set(kept) & set(rows)) and len(rows) - 2 * PAGE // 100 <= len(kept) < len(rows)
