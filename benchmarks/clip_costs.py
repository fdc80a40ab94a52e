"""Measures what clips cost: `python -m benchmarks.clip_costs VIDEO`. It needs mediamtx, and runs no model.

The video is scaled to 1080p at 25 fps and 4 Mbit/s, and published as a camera. All times are processor time.
"""

import asyncio
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import psutil

from stream_service.clips.mp4 import make_mp4
from stream_service.clips.ring import Ring
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.frame import Frame
from stream_service.sources.tap import Tap
from stream_service.sources.video import video_image
from tests.support import network
from tests.support.cameras import MediaServer

ROUNDS, ROUND_S = 4, 10
_OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "bframes=0:scenecut=0:keyint=50"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:bframes=0:keyint=50:repeat-headers=1"},
}


def scaled(video, count, width, height):
    with av.open(video) as source:
        for frame in islice(cycle(islice(source.decode(video=0), 250)), count):
            yield av.VideoFrame.from_ndarray(frame.to_ndarray(width=width, height=height), format="yuv420p")


def camera_file(video, path, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, _OPTIONS[codec], width=1920, height=1080, bit_rate=4_000_000)
        for frame in scaled(video, 250, 1920, 1080):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


async def measure_camera(url):
    """Follows the camera with and without a ring in turn, and then makes a clip of 10 s."""
    ingest, tap, ring = Ingest(Limits(), host="127.0.0.1", max_workers=1), Tap(), Ring(35)
    following = asyncio.create_task(ingest.follow(parse_source(url), lambda _: None, tap))
    await asyncio.sleep(15)
    worker, spent = psutil.Process(ingest.workers[0].pid), {False: [0, 0], True: [0, 0]}
    for has_ring in [False, True] * ROUNDS:
        tap.connect(ring.add if has_ring else None)
        await asyncio.sleep(8)  # for a keyframe, and for decoding on demand to settle
        before = sum(worker.cpu_times()[:2]), time.process_time()
        await asyncio.sleep(ROUND_S)
        spent[has_ring][0] += sum(worker.cpu_times()[:2]) - before[0]
        spent[has_ring][1] += time.process_time() - before[1]
    for has_ring, seconds in spent.items():
        in_worker, in_service = (each / ROUNDS / ROUND_S for each in seconds)
        print(f"  ring {has_ring}: worker {in_worker:.2%}, service {in_service:.2%} of a core")
    cut = ring.cut(time.monotonic() - 11, time.monotonic() - 1)
    following.cancel()
    await ingest.aclose()
    time_clip(cut)


def measure_pictures(video):
    """Keeps 10 s of decoded 720p frames, as from WebRTC."""
    tap, ring, seconds = Tap(), Ring(35), 0
    tap.connect(ring.add)
    for index, frame in enumerate(scaled(video, 100, 1280, 720)):
        before = time.process_time()
        tap.take(Frame(index=index, image=video_image(frame, Limits()), pts=index / 10, can_wait=True))
        seconds += time.process_time() - before
    print(f"  {seconds / 10:.1%} of a core")
    time_clip(ring.cut(0, 10))


def time_clip(cut):
    before = time.process_time()
    mp4 = make_mp4(cut.pieces, cut.start, 0, (), Limits())
    seconds, kept_s = time.process_time() - before, cut.pieces[-1].moment - cut.pieces[0].moment
    print(
        f"  {cut.size / kept_s / 1e6:.2f} MB kept a second; a clip: {seconds:.1f} s, {len(mp4) / 1e6:.1f} MB"
    )


def main(video):
    network.leave_all_but_loopback()
    with tempfile.TemporaryDirectory() as folder, MediaServer(Path(folder)) as media:
        for codec in _OPTIONS:
            print(codec)
            publisher = media.publish(camera_file(video, Path(folder, f"{codec}.mp4"), codec), codec)
            asyncio.run(measure_camera(media.url(codec)))
            publisher.kill()
    print("pictures")
    measure_pictures(video)


if __name__ == "__main__":
    main(sys.argv[1])
