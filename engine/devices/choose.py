"""Turns `--device` and `--dtype` into a device, a number type and the kernels for them."""

import os
import timeit
from importlib.util import find_spec

import torch

from engine.config import LoadError
from engine.devices.base import Device
from engine.devices.cpu import CpuDevice
from engine.devices.cuda import CudaDevice
from engine.kernels.attention import PagedAttention, TorchAttention
from engine.kernels.fused import Ops, TorchOps


def choose_device(name: str) -> Device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_triton = find_spec("triton") is not None
    if name == "cpu" or (name == "auto" and not (gpus and has_triton)):
        return CpuDevice()
    index = int(name.partition(":")[2] or 0)
    if index >= gpus:
        raise LoadError(f"cannot use device {name}: torch {torch.__version__} sees {gpus} CUDA devices")
    if not has_triton:
        raise LoadError(f"cannot use device {name}: the triton package is not installed")
    return CudaDevice(index)


def leave_cores_for_ingest() -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(torch.get_num_threads() - torch.get_num_threads() // 4)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Without hardware for it, bfloat16 is several times slower than float32; with it, faster.
    clearly_faster = 1.5 * _matmul_seconds(torch.bfloat16) < _matmul_seconds(torch.float32)
    return torch.bfloat16 if clearly_faster else torch.float32


def _matmul_seconds(dtype: torch.dtype) -> float:
    matrix = torch.ones(384, 384, dtype=dtype)
    return min(timeit.repeat(lambda: torch.nn.functional.linear(matrix, matrix), number=1, repeat=8))


def choose_ops(device: torch.device) -> Ops:
    if device.type != "cuda":
        return TorchOps()
    from engine.kernels.fused_triton import TritonOps

    return TritonOps()


def choose_attention(
    device: torch.device, heads: int, kv_heads: int, head_dim: int, queries: int
) -> PagedAttention:
    """`queries` is how many (token, head) pairs share one reading of the keys."""
    if device.type != "cuda":
        return TorchAttention()
    from engine.kernels.attention_triton import TritonAttention

    return TritonAttention(heads, kv_heads, head_dim, queries)
