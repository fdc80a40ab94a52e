import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import network

REAL_MODELS = ["HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"]
DOWNLOAD = """import sys; from engine.models.files import find_model, snapshot_download
for name in sys.argv[1:]: find_model(name, with_weights=True, check=id, report=id)
for name in ("google/owlvit-base-patch32", "facebook/detr-resnet-50"):
    snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])"""
LONG_FILES = ("commands", "oracle", "page", "page_views", "ray", "rtsp", "whip", "workers", "accuracy")
FOOTAGE = os.environ.get("VLMSTREAM_FOOTAGE")
for name in [name for name in os.environ if name.startswith("VLMSTREAM_") and "FOOTAGE" not in name]:
    del os.environ[name]  # a developer's own settings must not reach the tests


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that skips, but for GPU tests.")
    parser.addoption("--reloads", type=int, default=10, help="How often the leak test reloads the page.")
    parser.addoption("--kills", type=int, default=3, help="How often the fault test kills the engine.")
    parser.addoption("--fuzz", type=int, default=400, help="How many damaged inputs of each kind are tried.")


def pytest_configure(config):
    """Models first, then no network, then torch: only a process with one thread may change its namespace."""
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"  # side by side, torch's threads would spin on each other's cores
    elif FOOTAGE and "not real_model" not in config.getoption("markexpr"):
        command = [sys.executable, "-c", DOWNLOAD, *REAL_MODELS]
        if all(subprocess.run(command).returncode for _ in range(3)):  # a hub fails now and then
            raise pytest.UsageError("the real models cannot be downloaded")
    network.leave_all_but_loopback()
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    if not has_gpu():
        os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


def pytest_collection_modifyitems(items):
    """A process takes a file at a time, so a long one that came last would leave the others idle."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONG_FILES)


def has_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("peers") and not network.is_loopback_only():
        pytest.skip("needs a network namespace: run as root, or allow unprivileged user namespaces")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def no_ones_data(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support.tiny_model import write_tiny_model

    return str(write_tiny_model(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny_moondream(tmp_path_factory):
    from tests.support.tiny_moondream import MoondreamOracle

    return str(MoondreamOracle().write(tmp_path_factory.mktemp("moondream")))


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    from tests.support.tiny_detectors import write_owl_vit

    return str(write_owl_vit(tmp_path_factory.mktemp("detector")))


@pytest.fixture(scope="session")
def footage():
    if not FOOTAGE:
        pytest.skip("set VLMSTREAM_FOOTAGE to a folder of footage; see docs/contributing.md")
    return Path(FOOTAGE)
