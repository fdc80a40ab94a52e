import pytest

from tests.support.service import serving


@pytest.fixture(scope="session")
def server(tiny_model, tiny_detector, tmp_path_factory):
    flags = ["--model", tiny_model, "--detector", tiny_detector, "--device", "cpu", "--dtype", "float32"]
    with serving(tmp_path_factory.mktemp("served") / "log", *flags, env={"VLMSTREAM_STALL_S": "4"}) as server:
        yield server


@pytest.fixture(scope="session")
def fake_server(tmp_path_factory):
    """For tests that are about frames, and not about a model's answers."""
    with serving(
        tmp_path_factory.mktemp("fake") / "log", env={"VLMSTREAM_STALL_S": "4"}, fake=True
    ) as server:
        yield server
