import os
from pathlib import Path

import pytest
import torch

from tests.support.tiny_model import write_tiny_model

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined

FOOTAGE = os.environ.get("VLMSTREAM_FOOTAGE")
for name in [name for name in os.environ if name.startswith("VLMSTREAM_")]:
    del os.environ[name]  # a developer's own settings must not reach the tests
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")]))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that skips, but for GPU tests.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return str(write_tiny_model(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def footage():
    if not FOOTAGE:
        pytest.skip("set VLMSTREAM_FOOTAGE to a folder of footage; see docs/development.md")
    return Path(FOOTAGE)
