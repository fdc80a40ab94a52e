import re
import tomllib
from pathlib import Path

import yaml

from engine.devices.nvidia import TORCH_RELEASE

ROOT = Path(__file__).parents[1]
UNIT = (ROOT / "deploy/vlmstream.service").read_text()


def test_the_units_kernel_caches_may_be_executed():
    (executable,) = re.findall(r"^ExecPaths=(\S+)$", UNIT, re.M)
    caches = re.findall(r"(?:TRITON_CACHE_DIR|XDG_CACHE_HOME)=(\S+)", UNIT)
    assert len(caches) == 2 and all(Path(cache).is_relative_to(executable) for cache in caches)


def test_the_unit_wakes_an_nvidia_card_as_root_and_starts_without_one():
    prefixes, commands = zip(*re.findall(r"^ExecStartPre=([^/]*)/usr/bin/(.+)$", UNIT, re.M), strict=True)
    assert all(set(prefix) == {"-", "+"} for prefix in prefixes)
    assert commands[0].startswith("nvidia-smi") and commands[1].startswith("nvidia-modprobe --unified-memory")


def test_every_dependency_is_pinned_and_the_advised_torch_is_the_tested_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = project["dependencies"] + project["optional-dependencies"]["dev"]
    pins = re.findall(r"^([\w-]+)==([\d.]+)", (ROOT / "constraints.txt").read_text(), re.M)
    pinned = {name.lower().replace("_", "-"): version for name, version in pins}
    assert {re.match(r"[\w-]+", need)[0].lower().replace("_", "-") for need in needs} <= pinned.keys()
    assert pinned["torch"] == TORCH_RELEASE


def test_the_container_serves_https():
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["vlmstream"]
    assert "--lan" in service.get("command", []) and "https://" in service["healthcheck"]["test"][-1]
    assert 'CMD ["serve", "--lan"]' in (ROOT / "deploy/Dockerfile").read_text()
