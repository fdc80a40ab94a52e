"""The process that sends the benchmark's frames to the service, until it is ended."""

import asyncio
import gc
import socket

from engine.process.spawning import encode
from stream_service.soak.camera import SimulatedCamera
from stream_service.soak.footage import Footage
from stream_service.soak.plan import Plan
from stream_service.soak.senders import socket_sender
from stream_service.soak.service import Service
from stream_service.soak.tally import Tally
from stream_service.tasks import first_to_end


def main(connection: socket.socket, url: str, plan: Plan, footage: Footage, together: bool) -> None:
    """Runs the cameras until a stream is lost, and sends why. With `together`, all send at the same time."""
    service, tally = Service(url, None), Tally(plan)
    cameras = [
        SimulatedCamera(f"camera-{number + 1}", 0 if together else number, plan, tally)
        for number in range(plan.streams)
    ]
    gc.freeze()
    asyncio.run(first_to_end(*(camera.run(service, footage, socket_sender) for camera in cameras)))
    connection.setblocking(True)
    connection.sendall(encode(next(camera.lost for camera in cameras if camera.lost)))
