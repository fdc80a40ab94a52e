"""Opens a camera that is attached to this machine, through the system's own FFmpeg input device."""

import sys

import av
from av.container import InputContainer
from av.device import enumerate_input_devices

from stream_service.errors import InputError
from stream_service.sources.address import CAMERA_PREFIX

_FORMATS = {"darwin": "avfoundation", "win32": "dshow"}  # any other system has V4L2
_720P, _30_FPS = {"video_size": "1280x720"}, {"framerate": "30"}
_BUFFER = {"rtbufsize": "32M"}  # the default holds one raw frame, and drops the next
# The modes to ask for, best first. Over USB 2, raw 720p runs at about 10 frames a second, and MJPEG at 30.
_MODES: dict[str, list[dict[str, str]]] = {
    "v4l2": [_720P | {"input_format": "mjpeg"}, _720P],
    # It takes only a rate that the camera lists, and its default of 29.97 is seldom one.
    "avfoundation": [_720P | _30_FPS, _30_FPS, {"framerate": "25"}, {"framerate": "60"}, {}],
    # It has no option for the format, so the rate picks MJPEG where raw frames would be slower.
    "dshow": [_720P | _30_FPS | _BUFFER, _720P | _BUFFER, _BUFFER],
}


def open_device(location: str) -> InputContainer:
    """Opens `camera:NUMBER`, `camera:NAME` or a V4L2 path, in the first mode that the camera takes."""
    format = _FORMATS.get(sys.platform, "v4l2")
    if location.startswith(CAMERA_PREFIX):
        location = _find(location.removeprefix(CAMERA_PREFIX), format)
    *preferred, last = _MODES[format]
    for options in preferred:
        try:
            return av.open(location, format=format, options=options)
        except av.FFmpegError:
            continue
    return av.open(location, format=format, options=last)


def _find(wanted: str, format: str) -> str:
    """Returns FFmpeg's address for the camera with this number or name. Raises InputError."""
    if format == "v4l2" and wanted.isdecimal():
        return f"/dev/video{wanted}"
    cameras = _cameras(format)
    for number, (address, name) in cameras.items():
        if wanted.casefold() in (number, name.casefold()):
            return address
    known = ", ".join(f"{CAMERA_PREFIX}{number} ({name})" for number, (_, name) in cameras.items())
    advice = f"this machine has {known}" if known else "check that one is plugged in, and may be used"
    raise InputError("bad_source", f"there is no {CAMERA_PREFIX}{wanted}: {advice}")


def _cameras(format: str) -> dict[str, tuple[str, str]]:
    """Returns each camera's address and name, by its number."""
    devices = enumerate_input_devices(format)
    if format == "v4l2":
        paths = {each.name.removeprefix("/dev/video"): (each.name, each.description) for each in devices}
        return dict(sorted(paths.items(), key=lambda item: (len(item[0]), item[0])))
    address = "video={}" if format == "dshow" else "{}:none"
    # macOS lists its screens among the cameras.
    cameras = [
        d for d in devices if "video" in d.media_types and not d.description.startswith("Capture screen")
    ]
    return {str(number): (address.format(each.name), each.description) for number, each in enumerate(cameras)}
