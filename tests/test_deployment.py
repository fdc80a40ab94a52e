import re
from pathlib import Path


def test_the_units_kernel_caches_may_be_executed():
    unit = (Path(__file__).parents[1] / "deploy/vlmstream.service").read_text()
    (executable,) = re.findall(r"^ExecPaths=(\S+)$", unit, re.M)
    caches = re.findall(r"(?:TRITON_CACHE_DIR|XDG_CACHE_HOME)=(\S+)", unit)
    assert len(caches) == 2 and all(Path(cache).is_relative_to(executable) for cache in caches)
