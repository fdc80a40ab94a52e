"""An NVIDIA GPU as a device: two streams, pinned memory and CUDA graphs."""

from typing import cast

import torch
from torch import Tensor

from engine.devices.base import Marker, Work


class _CudaStream:
    def __init__(self, device: torch.device) -> None:
        self.native = torch.cuda.Stream(device)

    def run(self, work: Work) -> None:
        with torch.cuda.stream(self.native):
            work()

    def record(self) -> Marker:
        return cast(Marker, self.native.record_event())

    def wait(self, marker: Marker) -> None:
        self.native.wait_event(cast(torch.cuda.Event, marker))


class CudaDevice:
    has_graphs = True

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        self.compute = _CudaStream(self.torch_device)
        self.copy = _CudaStream(self.torch_device)
        # Graphs can share scratch memory: they run one at a time and leave no output in it.
        self._graph_memory = torch.cuda.graph_pool_handle()

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, pin_memory=True)

    def capture(self, work: Work) -> Work:
        with torch.cuda.device(self.torch_device):
            torch.cuda.synchronize()  # weights and buffers were written on the default stream
            self.compute.run(work)  # compiling kernels and making cuBLAS handles cannot be captured
            torch.cuda.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._graph_memory, stream=self.compute.native):
                work()
        return graph.replay
