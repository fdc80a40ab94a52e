"""The data folder of a release, when the service is killed at each step of its migration."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from stream_service.settings.model import Settings
from stream_service.storage.folder import open_store
from stream_service.storage.history import AlertSearch, find
from stream_service.storage.migrations import format_of
from stream_service.storage.schema import FILE, SCHEMA
from stream_service.storage.streams import StreamStore

RELEASED = Path(__file__).parents[2] / "released/274a65a/data"
# It opens each folder in a child, which is killed just before a transaction begins or commits. A tiny cache
# makes SQLite write to the file before a commit, as it does for a large one.
KILLER = """
import os, shutil, signal, sqlite3, sys
from itertools import count
from pathlib import Path
from stream_service.storage.database import Database

def connect(*arguments, connect=sqlite3.connect, **options):
    db, seen = connect(*arguments, **options), count()
    db.executescript("PRAGMA cache_size = 1; PRAGMA synchronous = OFF")
    is_due = lambda statement: statement.strip(" ;") in ("BEGIN", "COMMIT") and next(seen) == step
    db.set_trace_callback(lambda statement: is_due(statement) and os.kill(os.getpid(), signal.SIGKILL))
    return db

sqlite3.connect = connect
for step in count():
    folder = Path(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{step}"))
    if not os.fork():
        Database(folder)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def contents(folder):
    with open_store(Settings(data_dir=folder)) as store:
        assert store.damage is None and format_of(store.connection) == len(SCHEMA.migrations)
        alerts = find(store, AlertSearch())[0]
        return {
            "alerts": alerts,
            "searched": [find(store, AlertSearch(text=alert["prompt"]))[0] for alert in alerts],
            "pictures": [store.alerts.images.path(alert["id"]).read_bytes() for alert in alerts],
            "open": store.alerts.unended(),
            "streams": StreamStore(store).stored,
            "outbox": store.connection.execute("SELECT * FROM outbox").fetchall(),
            "secret": store.secrets.sign(""),
        }


def test_a_released_folder_opens_whole_after_a_kill_at_any_step(tmp_path):
    subprocess.run([sys.executable, "-c", KILLER, RELEASED, tmp_path / "killed"], check=True)
    whole = contents(Path(shutil.copytree(RELEASED, tmp_path / "whole")))
    assert len(whole["alerts"]) == 3 and all(whole.values()) and all(whole["searched"])
    folders, formats = list((tmp_path / "killed").iterdir()), set()
    assert any((folder / f"{FILE}-journal").exists() for folder in folders)
    for folder in folders:
        with closing(sqlite3.connect(shutil.copytree(folder, tmp_path / folder.name) / FILE)) as db:
            formats.add(format_of(db))
        assert contents(folder) == whole, folder.name
    assert formats == set(range(1, len(SCHEMA.migrations) + 1))
