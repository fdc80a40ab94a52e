"""What a pushed frame costs on Ray, with models that take no time: `python -m benchmarks.ray_costs`.

It prints the fastest and the median round trip, and the front's and the replica's processor time a frame.
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from tests.support import fake_models, network
from tests.support.pictures import encode
from tests.support.service import next_event, serving, set_queries

FRAMES = 400


def measure(server, processes, streams):
    noise = np.random.default_rng(0).integers(0, 256, (2, 45, 80, 3), np.uint8)
    images = [encode(each.repeat(8, 0).repeat(8, 1), "JPEG") for each in noise]
    with ExitStack() as stack:
        sockets = [stack.enter_context(server.socket(f"{streams}-{n}")) for n in range(streams)]
        for socket in sockets:
            set_queries(socket, {"kind": "yes_no", "prompt": "Is it?"})

        def round_trip(number):
            start = time.perf_counter()
            for socket in sockets:
                socket.send(images[number % 2])
            for socket in sockets:
                next_event(socket, "result")
            return time.perf_counter() - start

        list(map(round_trip, range(10)))
        before = [sum(process.cpu_times()[:2]) for process in processes]
        trips = list(map(round_trip, range(FRAMES // streams)))
        spent = [sum(process.cpu_times()[:2]) - s for process, s in zip(processes, before, strict=True)]
    front, replica = (1e3 * seconds / FRAMES for seconds in spent)
    fastest, median = 1e3 * min(trips), 1e3 * statistics.median(trips)
    print(f"| {streams} | {fastest:.1f} | {median:.1f} | {front:.2f} | {replica:.2f} |", flush=True)


def main():
    network.leave_all_but_loopback()
    env = fake_models.ON_REPLICAS | {"FAKE_MODEL_S": "0"}
    with (
        TemporaryDirectory() as folder,
        serving(Path(folder, "log"), "--ray", "local", "--replicas", 1, fake=True, env=env) as server,
    ):
        front = psutil.Process(server.process.pid)
        (replica,) = (p for p in front.children(recursive=True) if p.name().startswith("ray::Replica"))
        print("| Streams | Fastest, ms | Median, ms | Front, ms | Replica, ms |\n|---|---|---|---|---|")
        for streams in (1, 8):
            measure(server, [front, replica], streams)


if __name__ == "__main__":
    main()
