"""What viewers of `overlay.mjpg` cost, with fake models: `python -m benchmarks.overlay_load VIDEO`.

The video must last 100 s.
"""

import json
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.support.service import serving

PATH = "/v1/streams/door/overlay.mjpg"
QUERIES = [
    {"kind": "yes_no", "prompt": "Is there a person?", "max_fps": 5},
    {"kind": "detect", "prompt": "person", "max_fps": 2, "track": True, "line": [[0.5, 0], [0.5, 1]]},
]
SECONDS = 10
FILLING_S = 15  # for the kernel's buffers to fill, before a viewer that reads nothing blocks a write


def arrivals(url: str) -> list[float]:
    """Watches for `SECONDS`, and returns when each picture began."""
    times: list[float] = []
    with httpx.stream("GET", url, trust_env=False) as reply:
        for chunk in reply.iter_raw():
            times += [time.monotonic()] * chunk.count(b"--frame\r\n")
            if times and times[-1] - times[0] > SECONDS:
                break
    return times


def measure(name: str, url: str, viewers: int, service: psutil.Process) -> None:
    def used_s() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in [service, *service.children(recursive=True)])

    before_s, began = used_s(), time.monotonic()
    with ThreadPoolExecutor(viewers + 1) as pool:
        pool.submit(time.sleep, SECONDS)
        gaps = [gap for times in pool.map(arrivals, [url] * viewers) for gap in np.diff(times)]
    row = f"{name:<24}{(used_s() - before_s) / (time.monotonic() - began):6.1%} of a core"
    print(
        row
        + (
            f", {1 / np.mean(gaps):.1f} pictures a second, at most {1e3 * max(gaps):.0f} ms apart"
            if gaps
            else ""
        )
    )


def main(video: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        streams = {"door": {"source": str(Path(video).resolve()), "queries": QUERIES}}
        (settings := Path(folder, "settings.yaml")).write_text(json.dumps({"streams": streams}))
        with serving(Path(folder, "log"), "--config", settings, fake=True) as server:
            service, url = psutil.Process(server.process.pid), httpx.URL(server.url + PATH)
            time.sleep(5)  # the detector starts
            for viewers in (0, 1, 5):
                measure(f"viewers: {viewers}", str(url), viewers, service)
            with socket.create_connection((url.host, url.port)) as stalled:
                stalled.sendall(f"GET {PATH} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                time.sleep(FILLING_S)
                for viewers in (0, 5):
                    measure(f"viewers: {viewers} and 1 stalled", str(url), viewers, service)


if __name__ == "__main__":
    main(sys.argv[1])
