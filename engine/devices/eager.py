"""An Apple or Intel GPU as a device: one queue, no pinned memory and no graphs."""

import torch

from engine.devices.cpu import CpuDevice


class EagerDevice(CpuDevice):
    """Defers work as a CPU does. The host then waits for the GPU, so plain host memory is safe to copy."""

    def __init__(self, device: torch.device) -> None:
        self.torch_device = device
        self._backend = torch.get_device_module(device)
        if device.type == "xpu":
            self._backend.set_device(device)
        super().__init__(wait=self._backend.synchronize)

    def release_memory(self) -> None:
        self._backend.empty_cache()
