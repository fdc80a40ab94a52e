"""The service with the names that only POSIX has hidden from it. That is no proof that Windows runs it."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.folder import open_store
from tests.support.pictures import flat, write_clip
from tests.support.service import is_gone, serving
from tests.support.waiting import wait_for

IMPORT_ALL = """
import importlib, pkgutil, engine, stream_service
for package in (engine, stream_service):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith(("__main__", "_triton")):
            importlib.import_module(module.name)
from engine import checkup
print(checkup.check_kernels("cpu"))
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import tests.support.like_windows")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])}


def test_every_module_imports_and_the_kernels_are_torchs(env):
    kernels = subprocess.check_output([sys.executable, "-c", IMPORT_ALL], env=os.environ | env, text=True)
    assert kernels.startswith("torch") and "this is Windows" in kernels


def test_it_answers_locks_its_folder_and_ends_with_its_children(env, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [flat(200)] * 5)
    with serving(tmp_path / "log", "--source", clip, env=env, fake=True) as server:
        level = wait_for(lambda: server.stream("source-1")["latest"])["caption"]["value"]
        assert int(level.removeprefix("level ")) == pytest.approx(200, abs=3)
        assert server.http.get("/metrics").is_success
        assert "javascript" in server.http.get("/static/main.js").headers["Content-Type"]

        second = open_store(Settings(data_dir=tmp_path / "vlmstream"))
        with pytest.raises(InputError, match="another service uses"), second:
            pass

        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        wait_for(lambda: all(map(is_gone, children)))
