"""Local cameras. FFmpeg's devices are stood in for, so this checks only what they are asked."""

import errno
import io
import re
from types import SimpleNamespace

import av
import pytest
from av.device import DeviceInfo

from stream_service.sources import devices
from stream_service.sources.frame import Frame
from tests.support.cameras import take
from tests.support.pictures import QUARTERS, encode, looks_like

LISTED = {
    "v4l2": [("/dev/video2", "Logi C270", "video"), ("/dev/video0", "Built-in", "video")],
    "avfoundation": [
        ("0", "Built-in", "video"),
        ("1", "Logi C270", "video"),
        ("2", "Capture screen 0", "video"),
        ("0", "Microphone", "audio"),
    ],
    "dshow": [("@mic", "Microphone", "audio"), ("@a", "Built-in", "video"), ("@b", "Logi C270", "video")],
}
HD = {"video_size": "1280x720"}


@pytest.fixture
def camera(monkeypatch):
    """Notes each attempt to open it. It takes the modes that `takes` allows, and sends what a webcam does."""
    # A USB camera leaves the Huffman tables out of its JPEGs.
    jpeg = re.sub(rb"(?s)\xff\xc4.*?(?=\xff\xda)", b"", encode(QUARTERS, "JPEG"))
    camera = SimpleNamespace(asked=[], takes=lambda options: True, wrap=lambda container: container)

    def open_input(address, format, options):
        camera.asked.append((format, address, options))
        if not camera.takes(options):
            raise av.error.OSError(errno.EIO, "Input/output error")
        return camera.wrap(av.open(io.BytesIO(jpeg * 3), format="mjpeg"))

    def listed(format):
        return [DeviceInfo(name, text, False, [kind]) for name, text, kind in LISTED[format]]

    camera.run_on = lambda platform: monkeypatch.setattr(devices, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(devices, "av", SimpleNamespace(open=open_input, FFmpegError=av.FFmpegError))
    monkeypatch.setattr(devices, "enumerate_input_devices", listed)
    return camera


@pytest.mark.parametrize(
    ("platform", "source", "format", "address", "options"),
    [
        ("linux", "/dev/video4", "v4l2", "/dev/video4", {"input_format": "mjpeg"}),
        ("linux", "camera:0", "v4l2", "/dev/video0", {"input_format": "mjpeg"}),
        ("linux", "camera:logi c270", "v4l2", "/dev/video2", {"input_format": "mjpeg"}),
        ("darwin", "camera:0", "avfoundation", "0:none", {"framerate": "30"}),
        ("darwin", "camera:Logi C270", "avfoundation", "1:none", {"framerate": "30"}),
        ("win32", "camera:0", "dshow", "video=@a", {"framerate": "30", "rtbufsize": "32M"}),
        ("win32", "camera:Logi C270", "dshow", "video=@b", {"framerate": "30", "rtbufsize": "32M"}),
    ],
)
def test_each_system_is_asked_in_its_own_terms(camera, platform, source, format, address, options):
    camera.run_on(platform)
    assert looks_like(take(source, 1)[0].image.load(), QUARTERS)
    assert camera.asked == [(format, address, HD | options)]


@pytest.mark.parametrize(
    ("platform", "lacked"), [("linux", "input_format"), ("darwin", "video_size"), ("win32", "framerate")]
)
def test_a_camera_that_lacks_the_best_mode_gets_the_next(camera, platform, lacked):
    camera.run_on(platform)
    camera.takes = lambda options: lacked not in options
    assert isinstance(take("camera:0", 1)[0], Frame) and len(camera.asked) == 2
    camera.takes = lambda options: False
    assert "check that this program may use cameras" in take("camera:0", 1)[0].reason


@pytest.mark.parametrize("platform", ["darwin", "win32"])
@pytest.mark.parametrize("source", ["camera:2", "camera:Microphone"])
def test_an_unknown_camera_lists_those_that_there_are(camera, platform, source):
    camera.run_on(platform)
    known = "this machine has camera:0 (Built-in), camera:1 (Logi C270)"
    assert take(source, 1)[0].reason == f"there is no {source}: {known}"


def test_a_device_that_has_no_frame_ready_is_asked_again(camera):
    class Hesitant:
        def __init__(self, container):
            self._container = container

        def __getattr__(self, name):
            return getattr(self._container, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._container.close()

        def demux(self):
            yield next(self._container.demux())
            raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    camera.wrap = Hesitant
    assert [frame.index for frame in take("camera:0", 3)] == [0, 1, 2]


def test_an_absent_camera_on_this_machine_is_named():
    assert "camera:No Such" in take("camera:No Such", 1)[0].reason
