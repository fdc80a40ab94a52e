import random
from contextlib import closing

import pytest

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import FILE, Database, Target
from stream_service.storage.folder import open_store
from stream_service.storage.history import Search, find
from tests.support.alerts import alert
from tests.support.pictures import encode, flat
from tests.support.service import next_event, serving, set_queries

PAGE, ALERTS = 4096, 60


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with closing(Database(folder)) as database:
        database.connection.execute("PRAGMA synchronous = OFF")
        database.put_stream("door", {"queries": [], "change_gate": False})
        for number in range(ALERTS):
            database.start(alert(number, description="A cat."), None, 0, [Target("hook")])
    return (folder / FILE).read_bytes()


def test_whichever_page_is_damaged_the_file_is_kept_and_the_rest_goes_on(sound, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_service.storage.recovery._MOST_BAD_ROWS", ALERTS)
    rng, losses = random.Random(0), []
    for page in range(len(sound) // PAGE):
        (folder := tmp_path / str(page)).mkdir()
        start = page * PAGE + rng.choice([0, 0, PAGE - 600])  # its header too, or only its rows
        data = sound[:start] + rng.randbytes((page + 1) * PAGE - start) + sound[(page + 1) * PAGE :]
        (folder / FILE).write_bytes(data)
        with open_store(Settings(data_dir=folder)) as database:
            if not database.damage:  # the page had nothing there
                continue
            kept = len(find(database, Search(text="cat", limit=500))[0])
            assert kept == len(database.unended())
            losses.append(ALERTS - kept)
            database.start(alert(999), None, 0, [])
        with open_store(Settings(data_dir=folder)) as database:
            assert len(database.unended()) == kept + 1 and "is damaged" in database.damage
        assert (folder / FILE).read_bytes() == data
    # Only the schema's pages and the root of the alerts' table lead to more than one page of alerts.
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


async def test_damage_that_appears_while_running_is_named(sound, tmp_path, caplog):
    (tmp_path / FILE).write_bytes(sound)
    with closing(Database(tmp_path)) as database, closing(AlertStore(database, Settings(), "")) as store:
        with (tmp_path / FILE).open("r+b") as file:
            file.seek(2 * PAGE)
            file.write(b"\xff" * (len(sound) - 2 * PAGE))
        database.connection.execute("PRAGMA shrink_memory")
        with pytest.raises(InputError, match="is damaged"):
            await store.find(Search())
        assert "malformed" in store.failure and store.failure in caplog.text
