"""What RTSP cameras cost: python -m tests.camera_load CLIP [--cameras 8] [--minutes 5]

Publishes the clip as 720p30 H.264, and serves it with a tiny model beside one dead address.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import av
import psutil

from tests.support import network
from tests.support.cameras import MediaServer
from tests.support.pictures import write_clip
from tests.support.service import serving


def as_720p(clip, path):
    with av.open(clip) as video:
        frames = islice(video.decode(video=0), 300)
        pictures = [frame.to_ndarray(width=1280, height=720, format="rgb24") for frame in frames]
    return write_clip(path, pictures, 30, bit_rate=2_000_000)


def report(server, names, minutes):
    def totals():
        counters = [server.stream(name)["counters"] for name in names]
        cpu_s = sum(sum(worker.cpu_times()[:2]) for worker in workers)
        frames = sum(each["frames_received"] for each in counters)
        return [each["results"] for each in counters], frames, cpu_s

    service, workers = psutil.Process(server.process.pid), server.workers()
    for minute in range(1, minutes + 1):
        before = totals()
        time.sleep(60)
        after = totals()
        answers = [now - then for now, then in zip(after[0], before[0], strict=True)]
        frames, cpu_s = ((after[part] - before[part]) / 60 / len(names) for part in (1, 2))
        resident = [process.memory_info().rss // 10**6 for process in (service, *workers)]
        lag_ms = max(server.stream(name)["lag_ms"] for name in names)
        print(
            f"minute {minute}: {min(answers)} to {max(answers)} answers a camera, {frames:.1f} frames/s,"
            f" {cpu_s:.1%} of a core each, lag {lag_ms:.0f} ms; MB of service and workers: {resident}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--minutes", type=int, default=5)
    parser.add_argument("--max-fps", type=float, default=5)
    flags = parser.parse_args()
    network.leave_all_but_loopback()
    from tests.support.tiny_model import write_tiny_model  # torch starts threads, so it comes second

    names = [f"camera-{number}" for number in range(flags.cameras)]
    queries = [{"kind": "yes_no", "prompt": "Is it?", "max_fps": flags.max_fps}]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cameras = stack.enter_context(MediaServer(folder))
        cameras.publish(as_720p(flags.clip, folder / "clip.mp4"))
        server = stack.enter_context(serving(folder / "log", "--model", write_tiny_model(folder, tile=512)))
        stack.enter_context(server.put("dead", source=f"rtsp://127.0.0.1:{network.free_port()}/"))
        for name in names:
            stack.enter_context(server.put(name, source=cameras.url(), queries=queries))
            server.wait_for_state(name, "live")
        report(server, names, flags.minutes)


if __name__ == "__main__":
    main()
