"""Chromium, with a clip as its camera."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from tests.support.pictures import flat
from tests.support.waiting import PATIENCE_S

expect.set_options(timeout=PATIENCE_S * 1000)

BRIGHT = flat(230)
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_ONLY_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--allow-loopback-in-peer-connection",
]


@dataclass
class Chromium:
    browser: Browser
    clip: Path

    @contextmanager
    def page(self, pictures=(BRIGHT,), *, allow=True, **options):
        """Yields a tab of a fresh profile. An error in any of that profile's pages fails the test."""
        _write_camera(self.clip, pictures)
        permissions, faults = ["camera"] if allow else [], []
        with self.browser.new_context(
            ignore_https_errors=True, permissions=permissions, **options
        ) as profile:
            profile.set_default_timeout(PATIENCE_S * 1000)
            profile.on("weberror", lambda fault: faults.append(fault.error))
            yield profile.new_page()
        assert faults == []


@contextmanager
def chromium(folder, *, own_cameras=0):
    """With `own_cameras`, that many of Chromium's test cameras stand in for the clip."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium: apt-get install chromium")
    clip = _write_camera(folder / "camera.y4m", [BRIGHT])
    camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={clip}"]
    if own_cameras:
        camera = [f"--use-fake-device-for-media-stream=device-count={own_cameras},fps=5"]
    with sync_playwright() as playwright:
        flags = [*camera, "--deny-permission-prompts", "--disable-gpu", *_QUIET, *_ONLY_LOOPBACK]
        yield Chromium(playwright.chromium.launch(executable_path=program, args=flags), clip)


@contextmanager
def page_with_camera(folder, pictures):
    """Yields a tab of a browser of its own."""
    with chromium(folder) as browser, browser.page(pictures) as page:
        yield page


def _write_camera(path, pictures):
    """Writes the clip, which Chromium reads whenever a page opens the camera. A low rate is cheap."""
    frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(each), format="rgb24") for each in pictures]
    header = f"YUV4MPEG2 W{frames[0].width} H{frames[0].height} F5:1 Ip A1:1 C420jpeg\n".encode()
    planes = [frame.to_ndarray(format="yuv420p").tobytes() for frame in frames]
    path.unlink(missing_ok=True)  # a camera that is still open keeps its own
    path.write_bytes(header + b"".join(b"FRAME\n" + each for each in planes))
    return path
