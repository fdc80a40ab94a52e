"""`vlmstream doctor`: checks the device, the codecs, the models and the sources."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, cast

import av
import numpy as np

from engine import Branch, LoadError, Request, YesNo, checkup
from engine.config import DEFAULT_DETECTOR
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.runner import RemoteRunner
from engine.system import SHARED_MEMORY_CURE, free_shared_memory
from stream_service.cli.outcome import Exit
from stream_service.errors import InputError
from stream_service.limits import DEFAULT
from stream_service.queries.stream_spec import StreamSpec
from stream_service.settings.model import Settings
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.reader import follow

_DECODERS, _ENCODERS = ("h264", "hevc", "mjpeg", "vp8", "vp9"), ("libx264", "libvpx-vp9")
_LEAST_SHARED_BYTES = 256 << 20
_FIRST_FRAME_S = 60.0


def doctor(settings: Settings, given: StreamSpec | None) -> int:
    """Prints a line for each check. A `given` source is tried in place of those in the settings."""
    configs = settings.model_configs
    of_engine = {
        "dtype": partial(checkup.check_dtype, settings.engine),
        "kernels": partial(checkup.check_kernels, settings.device, settings.engine),
    }
    checks: dict[str, Callable[[], str]] = {
        "device": partial(checkup.check_device, settings.device),
        **(of_engine if configs[DEFAULT].runner == "engine" else {}),
        "codecs": _check_codecs,
        "shared memory": _check_shared_memory,
        "model": partial(_check_model, configs[DEFAULT]),
        "detector": partial(_check_detector, settings),
        **{f"model {name}": partial(_check_model, configs[name]) for name in settings.models},
    }
    specs = (
        {"source": given} if given else {f"stream {name}": spec for name, spec in settings.streams.items()}
    )
    for name, spec in specs.items():
        if spec.origin:
            checks[name] = partial(_check_source, spec.origin, settings)
    outcome = Exit.DONE
    for name, check in checks.items():
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except (LoadError, InputError, OSError) as error:
            print(f"FAILED  {name}: {error}", flush=True)
            outcome = Exit.FAILED
    return outcome


def _check_model(config: Any) -> str:
    """Loads a local model, or asks a remote one about a blank image."""
    if not isinstance(config, RemoteConfig):
        return checkup.check_model(config)
    blank, question = np.zeros((64, 64, 3), np.uint8), Branch("Is this image dark?", constraint=YesNo())
    with closing(RemoteRunner(config)) as runner:
        (result,) = runner.generate(Request([blank], [question]))
    if result.error:
        raise LoadError(f"{config.model}: {result.error}")
    how = "without" if result.probability is None else "with"
    return f"{config.model}: its server answers about an image, {how} probabilities"


def _check_detector(settings: Settings) -> str:
    """Loads the detector, if it is downloaded already or the settings ask for it."""
    locates = any(query.locates for spec in settings.streams.values() for query in spec.queries)
    if locates or settings.detector != DEFAULT_DETECTOR or checkup.is_downloaded(settings.detector):
        return checkup.check_model(settings.detection)
    return f"{settings.detector}: not tried, since it is downloaded on first use"


def _check_codecs() -> str:
    if missing := [name for name in _DECODERS + _ENCODERS if name not in av.codecs_available]:
        raise LoadError(f"this build of PyAV lacks {', '.join(missing)}")
    return f"FFmpeg {av.ffmpeg_version_info} reads {', '.join(_DECODERS)} and writes {', '.join(_ENCODERS)}"


def _check_shared_memory() -> str:
    free = free_shared_memory()
    if free < _LEAST_SHARED_BYTES:
        raise LoadError(f"only {free >> 20} MiB is free; {SHARED_MEMORY_CURE}")
    return f"{free >> 20:,} MiB free"


def _check_source(source: Source, settings: Settings) -> str:
    stop, started = threading.Event(), time.monotonic()
    (timer := threading.Timer(_FIRST_FRAME_S, stop.set)).start()
    try:
        with closing(follow(source, settings, stop, live=False)) as items:
            frame = next((item for item in items if isinstance(item, Frame)), None)
    except InputError as error:
        late = f"it sends, but no whole image came in {_FIRST_FRAME_S:g} s: shorten its keyframe interval"
        raise InputError(error.code, late if stop.is_set() else str(error)) from None
    finally:
        timer.cancel()
    if not frame:
        raise InputError("bad_source", "it gave no image")
    height, width, _ = cast(LocalImage, frame.image).pixels().shape
    return f"{source.shown} gave a {width}x{height} image after {time.monotonic() - started:.1f} s"
