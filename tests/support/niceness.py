"""A fake model that answers with its niceness and whether it shares the cores, and does not run as root."""

import os
from dataclasses import replace

from tests.support.fake_models import FakeRunner, start_detector

NOBODY = 65534


class NicenessRunner(FakeRunner):
    def tick(self):
        return [replace(result, text=f"{os.nice(0)} {self.is_shared}") for result in super().tick()]


def start_as_user(config, on_progress):
    if os.geteuid() == 0:  # root could lower a niceness again
        os.setuid(NOBODY)
    return NicenessRunner(start_detector(config, on_progress).info)
