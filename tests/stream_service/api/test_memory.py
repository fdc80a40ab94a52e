"""Large images take bounded memory, which the service gives back."""

import io

import numpy as np
import psutil
from PIL import Image

from tests.support.pictures import encode
from tests.support.service import next_event, serving
from tests.support.waiting import wait_for

CROP = {"x_max": 0.01, "y_max": 0.01}  # so small that each frame is decoded whole
QUERIES = [{"kind": "yes_no", "prompt": "Is it?"}, {"kind": "yes_no", "prompt": "Is it so?", "crop": CROP}]


def check_memory(server, find_process):
    """`find_process` gives the process that has the stream "door"."""
    jpeg = encode(np.zeros((2160, 3840, 3), np.uint8), "JPEG")
    Image.new("1", (40_000, 1)).save(strip := io.BytesIO(), "PNG")

    def grown_mb():
        return (process.memory_info().rss - before) / 2**20

    with server.put("door", queries=QUERIES), server.socket("door") as socket:
        before = (process := find_process()).memory_info().rss
        for number in range(16):
            socket.send(jpeg + bytes(number))
            assert [next_event(socket, "result")["frame"] for _ in QUERIES] == [number] * 2
        assert grown_mb() < 200
        socket.send(strip.getvalue())
        assert "max_image_side" in next_event(socket, "error")["message"]
    wait_for(lambda: grown_mb() < 30)


def test_4k_frames_take_little_memory_and_give_it_back_and_a_long_side_is_refused(tmp_path):
    with serving(tmp_path / "log", fake=True) as server:
        check_memory(server, lambda: psutil.Process(server.process.pid))
