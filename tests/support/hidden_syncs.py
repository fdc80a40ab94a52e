"""Finds on a CPU the calls that would make the host wait for a GPU."""

import torch
from torch.overrides import TorchFunctionMode

_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal"}
_SHAPED_BY_VALUES = {"nonzero", "masked_select", "unique", "argwhere"}
_FROM_THE_HOST = {"tensor", "as_tensor", "new_tensor"}


class HiddenSyncs(TorchFunctionMode):
    """Takes every tensor but the device's pinned ones to be on the device."""

    def __init__(self, device):
        super().__init__()
        self.found = []
        self._is_pinned = device.is_pinned

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if self._waits(function.__name__, args, kwargs or {}):
            self.found.append(function.__name__)
        return function(*args, **(kwargs or {}))

    def _waits(self, name, args, kwargs):
        if name in _READS:
            return not self._is_pinned(args[0])
        if name == "copy_":
            return self._is_pinned(args[0]) != self._is_pinned(args[1]) and not kwargs.get("non_blocking")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            return any(isinstance(i, list) or getattr(i, "dtype", None) == torch.bool for i in indices)
        return name in _SHAPED_BY_VALUES | _FROM_THE_HOST
