"""Joins or starts Ray, and asks it for the replicas."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stream_service.errors import InputError
from stream_service.settings.model import SERVING_ONLY, Settings

_OBJECT_STORE_BYTES = 256 << 20  # it holds only pushed frames and snapshots, on their way
_MOST_REQUESTS = 100_000  # at Ray's own 1,000, waiting requests could shut out the channel's batches
_REPLICA_ENV = {
    "RAY_worker_niceness": "0",  # at Ray's own 15, any busy neighbour starves a replica and its engine
    "MALLOC_ARENA_MAX": "1",  # as `share_one_heap`, which is too late once Ray's threads have started
}


@contextmanager
def replica_starters(settings: Settings, bound: str) -> Iterator[list[Callable[[], Any]]]:
    """Yields a function for each replica, which starts its actor. Raises InputError."""
    is_local = settings.ray == "local"
    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")
    if is_local:  # despite its name, this keeps Ray on loopback on Linux too
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise InputError("bad_settings", "--ray needs the extra `ray`: pip install '.[ray]'") from None
    from stream_service.cluster.replica import Replica

    devices = [settings.device, *(model.device or "" for model in settings.models.values())]
    if any(device.startswith("cuda:") for device in devices):
        raise InputError(
            "bad_settings", "Ray gives each replica its GPU: use --device cuda, without a number"
        )
    own: dict[str, Any] = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
    try:
        ray.init(settings.ray, logging_level=logging.ERROR, **(own if is_local else {}))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError("bad_settings", f"cannot use Ray at {settings.ray}: {error}") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, needs = share_out(nodes, settings.replicas, settings.device)
        theirs = Settings(**settings.model_dump(exclude=SERVING_ONLY, exclude_unset=True))
        env = _REPLICA_ENV | _own_zone()
        options = {"scheduling_strategy": "SPREAD", "runtime_env": {"env_vars": env}, **needs}
        actor: Any = ray.remote(Replica).options(max_concurrency=_MOST_REQUESTS, **options)
        yield [partial(actor.remote, theirs, ray.util.get_node_ip_address(), bound)] * count
    finally:
        ray.shutdown()


def _own_zone() -> dict[str, str]:
    """Returns this machine's time zone as a variable, since by default every replica must go by it."""
    zone = os.environ.get("TZ") or Path("/etc/localtime").resolve().as_posix().partition("/zoneinfo/")[2]
    return {"TZ": zone} if zone else {}


def share_out(nodes: list[dict[str, float]], replicas: int | None, device: str) -> tuple[int, dict[str, Any]]:
    """Returns the number of replicas, and what each asks for: a GPU, or the most cores that let all fit."""
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if gpus or device == "cuda":
        if (replicas or 1) > gpus:
            raise InputError("bad_settings", f"each replica needs a GPU of its own, and Ray has {gpus}")
        return replicas or gpus, {"num_gpus": 1, "num_cpus": 0}
    if not (cores := [node["CPU"] for node in nodes if node.get("CPU")]):
        raise InputError("bad_settings", "Ray has no node with CPU cores")
    count = replicas or len(cores)
    shares = [total / parts for total in cores for parts in range(1, count + 1)]
    each = sorted(shares, reverse=True)[count - 1]
    return count, {"num_cpus": math.floor(each) or math.floor(100 * each) / 100}
