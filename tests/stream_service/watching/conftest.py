import numpy as np
import pytest

from engine.runners.registry import RUNNERS
from tests.support import fake_models
from tests.support.pictures import write_clip


@pytest.fixture(autouse=True)
def fake(monkeypatch):
    monkeypatch.setitem(RUNNERS, "engine", fake_models.start_engine)
    monkeypatch.setitem(RUNNERS, "detector", fake_models.start_detector)
    monkeypatch.setenv("FAKE_MODEL_S", "0")


@pytest.fixture(scope="session")
def visits(tmp_path_factory):
    """Twenty seconds, bright from 3 to 7 and from 12 to 16. The fake models say yes to a bright frame."""
    levels = [220 if 30 <= n < 70 or 120 <= n < 160 else 40 for n in range(200)]
    pictures = [np.full((32, 32, 3), level, np.uint8) for level in levels]
    return write_clip(tmp_path_factory.mktemp("visits") / "visits.mp4", pictures)
