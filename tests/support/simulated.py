"""A device whose streams are queues of deferred work, so that a wrong order gives a wrong answer."""

import random
from collections import deque
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from engine.devices.cpu import QueuedTimer

ORDERS = ("eager", "late", "random")


@dataclass(frozen=True, eq=False)
class Marker:
    stream: "Stream"
    count: int

    @property
    def passed(self):
        return self.stream.done >= self.count

    def synchronize(self):
        self.stream.device.log("host", "wait", self)
        self.stream.device.run_until(self)


class Stream:
    def __init__(self, device, name):
        self.device, self.name = device, name
        self.queue = deque()  # work, and markers to wait for
        self.done = 0

    def run(self, work):
        self.queue.append(work)
        self.device.log(self.name, "run", work)

    def wait(self, marker):
        self.queue.append(marker)
        self.device.log(self.name, "wait", marker)

    def record(self):
        marker = Marker(self, self.done + len(self.queue))
        self.device.log(self.name, "record", marker)
        return marker

    @property
    def can_advance(self):
        return bool(self.queue) and (callable(self.queue[0]) or self.queue[0].passed)

    def advance(self):
        if callable(item := self.queue.popleft()):
            item()
        self.done += 1


class SimulatedDevice:
    """eager: work runs when queued. late: only when the host's wait needs it. random: at any time."""

    torch_device = torch.device("cpu")

    def __init__(self, order, seed=0, *, graphs=True):
        self.order = order
        self.has_graphs = graphs
        self.compute, self.copy = Stream(self, "compute"), Stream(self, "copy")
        self.trace = []  # (who, did what, with what), as the host asked for it
        self._pinned = []
        self._rng = random.Random(seed)
        # Within one run, a stream is mostly ahead or mostly behind.
        self._speeds = {stream: self._rng.choice([0.02, 0.3, 0.9]) for stream in (self.compute, self.copy)}

    def pinned(self, shape, dtype):
        self._pinned.append(torch.zeros(shape, dtype=dtype))
        return self._pinned[-1]

    def is_pinned(self, tensor):
        return any(tensor.untyped_storage().data_ptr() == own.data_ptr() for own in self._pinned)

    def capture(self, work):
        return record_graph(work) if self.has_graphs else work

    def timer(self):
        return QueuedTimer(self.compute)

    def synchronize(self):
        for stream in (self.compute, self.copy):
            self.run_until(Marker(stream, stream.done + len(stream.queue)))

    def release_memory(self):
        """It keeps no cache."""

    def log(self, *entry):
        self.trace.append(entry)
        self._drift()

    def _drift(self):
        for stream, speed in self._speeds.items():
            chance = {"eager": 1, "late": 0, "random": speed}[self.order]
            while stream.can_advance and self._rng.random() < chance:
                stream.advance()

    def run_until(self, marker):
        while not marker.passed:
            if marker.stream.can_advance:
                marker.stream.advance()
            else:
                self.run_until(marker.stream.queue[0])
            self._drift()


def _outputs(output):
    return output if isinstance(output, tuple | list) else [output]


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []  # (tensor, its values before)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in operation.tags, f"{operation} in a graph"
        if operation._schema.is_mutable:
            self.overwritten.append((args[0], args[0].clone()))
        output = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, _outputs(output)))
        return output


def record_graph(work):
    """As with a CUDA graph, recording changes no tensor, and the replay runs none of the work's Python."""
    recorder = _Recorder()
    try:
        with recorder:
            work()
    finally:
        while recorder.overwritten:
            tensor, before = recorder.overwritten.pop()
            tensor.copy_(before)

    def replay():
        fresh = {}

        def current(value):  # an operator's arguments nest only as lists, and torch's pytree is far slower
            return [current(each) for each in value] if type(value) is list else fresh.get(id(value), value)

        for operation, args, kwargs, outputs in recorder.calls:
            output = operation(*map(current, args), **{name: current(each) for name, each in kwargs.items()})
            fresh.update(zip(map(id, outputs), _outputs(output), strict=True))

    return replay
