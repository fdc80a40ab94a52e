import pytest

from tests.support.browser import chromium
from tests.support.service import serving


@pytest.fixture(scope="session")
def server(tiny_model, tiny_detector, tmp_path_factory):
    """It keeps no patches: on a busy machine they lag behind a codec, which the tiny model would show."""
    flags = ["--model", tiny_model, "--detector", tiny_detector, "--device", "cpu", "--dtype", "float32"]
    env = {"VLMSTREAM_STALL_S": "4", "VLMSTREAM_REUSED_TILES": "0"}
    with serving(tmp_path_factory.mktemp("served") / "log", *flags, env=env) as server:
        yield server


@pytest.fixture(scope="session")
def fake_server(tmp_path_factory):
    """For tests that are about frames, and not about a model's answers."""
    with serving(
        tmp_path_factory.mktemp("fake") / "log", env={"VLMSTREAM_STALL_S": "4"}, fake=True
    ) as server:
        yield server


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """It lasts for one file, since Playwright's event loop would be in the way of asyncio's tests."""
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def page(browser, fake_server):
    """A tab of a fresh profile, whose camera shows a bright scene. The streams that it leaves are removed."""
    with browser.page() as page:
        yield page
    for stream in fake_server.streams():
        fake_server.http.delete(f"/v1/streams/{stream['id']}")
