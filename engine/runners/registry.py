"""How each kind of runner is started in a process of its own. Torch is imported only then."""

import gc
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from engine.config import DetectorConfig, EngineConfig, Progress, SearchConfig
from engine.runners.base import Runner
from engine.runners.generate.config import TransformersConfig
from engine.runners.remote.config import RemoteConfig

OnProgress = Callable[[Progress], None]
StartRunner = Callable[[Any, OnProgress], Runner]  # takes its own kind of config, and raises LoadError


def start_engine(config: EngineConfig, on_progress: OnProgress) -> Runner:
    """Starts the engine, or the transformers runner for a model of no family that the engine has."""
    with _importing():
        from engine.devices.choose import leave_cores_for_ingest
        from engine.models.family import UnknownFamily
        from engine.runners.engine import Engine

    leave_cores_for_ingest()
    logging.getLogger(Engine.__module__).setLevel(logging.ERROR)  # the parent logs its fallbacks
    with suppress(UnknownFamily):
        return Engine(config, on_progress=on_progress)
    from engine.runners.generate.runner import TransformersRunner

    plain = TransformersConfig(
        model=config.model,
        device=config.device,
        dtype=config.dtype,
        random_weights=config.random_weights,
        tiles=config.tiles,
    )
    return TransformersRunner(plain, on_progress)


def start_null_engine(config: EngineConfig, on_progress: OnProgress) -> Runner:
    """Starts an engine that does only the host's part of the work, for `bench --host`."""
    with _importing():
        from engine.devices.choose import leave_cores_for_ingest
        from engine.runners.null_engine import null_engine

    leave_cores_for_ingest()
    return null_engine(config, on_progress)


def start_detector(config: DetectorConfig, on_progress: OnProgress) -> Runner:
    # Threads that spin for a core that the engine holds make both several times slower. The detector's
    # operations are long, so waking its threads costs little.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with _importing():
        from engine.runners.detector import Detector

    return Detector(config)


def start_search(config: SearchConfig, on_progress: OnProgress) -> Runner:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as for the detector
    with _importing():
        from engine.runners.search import SearchRunner

    return SearchRunner(config, on_progress)


def start_transformers(config: TransformersConfig, on_progress: OnProgress) -> Runner:
    with _importing():
        from engine.devices.choose import leave_cores_for_ingest
        from engine.runners.generate.runner import TransformersRunner

    leave_cores_for_ingest()
    return TransformersRunner(config, on_progress)


def start_remote(config: RemoteConfig, on_progress: OnProgress) -> Runner:
    from engine.runners.remote.runner import RemoteRunner

    return RemoteRunner(config)


RUNNERS: dict[str, StartRunner] = {
    "engine": start_engine,
    "detector": start_detector,
    "search": start_search,
    "transformers": start_transformers,
    "remote": start_remote,
}


@contextmanager
def _importing() -> Iterator[None]:
    """Hides torch's objects from the collector, which would otherwise stop the loop for tens of ms."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
