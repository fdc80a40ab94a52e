"""A start that would lose or leak data is refused."""

import sqlite3
import stat
from contextlib import closing

import pytest

from stream_service.cli import serve as command
from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.folder import open_store
from stream_service.storage.migrations import format_of, migrate
from stream_service.storage.schema import FILE, SCHEMA


class Started(Exception):
    pass


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Runs `serve` up to where it would announce itself, with its default data folder in `tmp_path`."""

    def announce(*_, **__):
        raise Started

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(command, "_announce", announce)
    monkeypatch.setattr(command, "log_as_a_service", lambda: None)
    return lambda **settings: command.serve(Settings(port=0, **settings), [])


def test_a_public_url_needs_a_key(start):
    with pytest.raises(InputError, match=r"public_url .*VLMSTREAM_API_KEY.*--no-auth"):
        start(public_url="https://home.example")
    for access in ({"api_key": "key"}, {"no_auth": True}):
        with pytest.raises(Started):
            start(public_url="https://home.example", **access)


def test_a_folder_in_use_is_refused_and_a_second_services_is_named(start, tmp_path):
    with open_store(Settings()):
        (former := tmp_path / "vlmstream/port-9000").mkdir()
        with pytest.raises(InputError, match=f'another service uses .*--data-dir "{former}"'):
            start()


@pytest.mark.parametrize("access", [{}, {"lan": True, "host": "127.0.0.1"}])
def test_a_default_folder_that_cannot_be_written_is_refused(start, tmp_path, access):
    (tmp_path / "vlmstream").touch()
    with pytest.raises(InputError, match="--data-dir"):
        start(**access)


@pytest.fixture
def old_file(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / FILE)) as db, db:
        migrate(db, SCHEMA, 1)
        db.execute("INSERT INTO streams VALUES ('door', '{}')")
    return file


def contents(file):
    with closing(sqlite3.connect(file)) as db:
        return format_of(db), list(db.iterdump())


def test_a_database_is_copied_before_it_is_migrated(old_file, tmp_path, caplog):
    before = contents(old_file)
    for _ in range(2):
        with open_store(Settings(data_dir=tmp_path)) as store:
            assert format_of(store.connection) == len(SCHEMA.migrations)
    (copy,) = set(tmp_path.glob("vlmstream*")) - {old_file}
    assert contents(copy) == before and stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert caplog.text.count(str(copy)) == 1


def test_without_its_copy_a_database_is_not_migrated(old_file, tmp_path):
    before = old_file.read_bytes()
    (tmp_path / "vlmstream.format-1.sqlite3").mkdir()
    with pytest.raises(InputError, match="cannot be copied"), open_store(Settings(data_dir=tmp_path)):
        pass
    assert old_file.read_bytes() == before and not list(tmp_path.glob("*.part"))
