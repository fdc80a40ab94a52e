"""Importing this makes the models fake. Ray's workers do so if Ray starts with `fake_models.RAY_ENV`."""

from engine.runners.registry import RUNNERS
from tests.support import fake_models

RUNNERS.update(engine=fake_models.start_engine, detector=fake_models.start_detector)
