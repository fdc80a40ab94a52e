"""Chromium, with a clip as its camera."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.pictures import encode
from tests.support.waiting import PATIENCE_S

expect.set_options(timeout=PATIENCE_S * 1000)

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_ONLY_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--allow-loopback-in-peer-connection",
]


@contextmanager
def page_with_camera(folder, pictures, *, allow=True):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium: apt-get install chromium")
    camera = ["--use-fake-device-for-media-stream=device-count=2"]  # without pictures, Chromium's own two
    if pictures:
        clip = folder / "camera.mjpeg"
        clip.write_bytes(b"".join(encode(picture, "JPEG", quality=92) for picture in pictures))
        camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={clip}"]
    camera.append("--use-fake-ui-for-media-stream" + ("" if allow else "=deny"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=camera + _QUIET + _ONLY_LOOPBACK)
        page, faults = browser.new_page(ignore_https_errors=True), []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert faults == []
