import pytest

from tests.support.service import serving

SETTINGS = """
dtype: float32
max_image_bytes: 20000000
allowed_hosts: [cameras.example]
allowed_origins: [https://Home.example:443/]
streams:
  door: {queries: [{kind: caption}]}
"""


@pytest.fixture(scope="session")
def server(tiny_model, tiny_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "settings.yaml").write_text(SETTINGS)
    flags = ["--config", folder / "settings.yaml", "--model", tiny_model, "--device", "cpu"]
    with serving(folder / "log", *flags, "--detector", tiny_detector) as server:
        yield server


@pytest.fixture(scope="session")
def fake_server(tmp_path_factory):
    """A service with default settings and models that need no torch."""
    with serving(tmp_path_factory.mktemp("fake_server") / "log", fake=True) as server:
        yield server
