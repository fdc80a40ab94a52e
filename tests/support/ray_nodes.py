"""Nodes of a Ray cluster, as `ray start` runs them."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_for

RAY_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}


def kill_tree(process):
    for each in [process, *process.children(recursive=True)] if process.is_running() else []:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@contextmanager
def ray_node(log, *flags, address="127.0.0.1", cores=1, within=()):
    """Yields the node's process. `within` is a command that executes it, such as `nsenter`."""
    command = [*within, Path(sys.executable).with_name("ray"), "start", "--block", *flags]
    command += [f"--num-cpus={cores}", f"--node-ip-address={address}", "--object-store-memory=100000000"]
    command += ["--min-worker-port=0", "--max-worker-port=0"]
    env = os.environ | RAY_ENV | {"PYTHONUNBUFFERED": "1"}
    with log.open("w") as file:
        node = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, env=env)
    try:
        wait_for(lambda: "runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        yield node
    finally:
        if node.poll() is None:
            kill_tree(node)
        node.wait()


def replicas_on(node):
    found = []
    for process in node.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * process.name().startswith("ray::Replica")
    return found
