"""Retention under a clock that is wrong."""

import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.database import Database
from stream_service.storage.outbox import Target
from tests.support.alerts import alert, ended, unsent

DAY = 86400


@pytest.fixture
def machine(tmp_path, monkeypatch):
    class Machine:
        wall, running, alerts = time.time(), 0.0, 0

        def run(self, days):
            self.wall, self.running = self.wall + days * DAY, self.running + days * DAY

        @contextmanager
        def service(self):
            with closing(Database(tmp_path)) as self.database:
                yield

        def alert(self, cooldown_s=0):
            self.alerts += 1
            self.database.alerts.start(
                event := alert(self.alerts, self.wall), b"jpeg", cooldown_s, [Target("hook")]
            )
            self.database.alerts.end(ended(event), [])

        def kept(self):
            AlertStore(self.database, Settings(), "")._prune()
            stored = self.database.one("SELECT count(*) FROM alerts")
            assert len(list(self.database.alerts.images.folder.iterdir())) == stored
            return stored

    machine = Machine()
    clocks = SimpleNamespace(time=lambda: machine.wall, monotonic=lambda: machine.running)
    monkeypatch.setattr("stream_service.storage.clock.time", clocks)
    return machine


@pytest.mark.parametrize("days", [40, 4000, -40, -20000])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_jump_and_back_erases_nothing_and_alerts_still_age(machine, days, restarts):
    def go_wrong():
        for jump in (days, 0, -days):
            machine.wall += jump * DAY
            machine.run(0.1)
            yield

    with machine.service():
        machine.alert()
        for _ in () if restarts else go_wrong():
            machine.alert()
            assert machine.kept() == machine.alerts
    for _ in go_wrong() if restarts else ():
        with machine.service():
            machine.alert()
            assert machine.kept() == machine.alerts
    with machine.service():
        machine.run(29)
        assert machine.kept() == len(unsent(machine.database, "hook")) == 4
        machine.run(2)
        assert machine.kept() == 0


def test_after_weeks_switched_off_old_alerts_go_once_the_clock_has_held_for_a_day(machine):
    with machine.service():
        machine.alert()
    machine.wall += 40 * DAY
    for kept in (1, 0):
        with machine.service():
            assert machine.kept() == 1
            machine.run(0.6)
            assert machine.kept() == kept


def test_an_alert_from_the_future_does_not_switch_cooldowns_off(machine):
    with machine.service():
        for jump in (40, -40, 0):
            machine.wall += jump * DAY
            machine.run(0.001)
            machine.alert(cooldown_s=3600)
        assert len(unsent(machine.database, "hook")) == 1
