"""Chooses the number type and the matrix products for a model on a device."""

import hashlib
import time
import timeit
from collections.abc import Callable
from ctypes import CDLL
from functools import partial

import torch

from engine.config import EngineConfig
from engine.devices.choose import choose_dtype
from engine.kernels.cpu.library import CompileError, cache_folder, load_library
from engine.kernels.probe import probe_products
from engine.models.products import Products, Rounding

# By format: how many times its measured time counts. Rounding must gain something to be chosen, and 8 bits
# read half the weights of bfloat16, which a small step feels and this measurement does not.
_HANDICAPS: dict[Rounding | None, float] = {None: 1.0, "int8": 1.15, "bfloat16": 1.5}


def choose_products(
    config: EngineConfig, device: torch.device, report: Callable[[str], None], may_round: bool
) -> Products:
    """Returns the fastest products that work here.

    `may_round` says that the family's answers are known to survive an 8-bit encoder. `report` gets a sentence
    if the C kernels cannot be used.
    """
    may_round = may_round and config.dtype == "auto" and not config.exact
    if device.type == "cpu" and not config.eager:
        dtype = torch.float32 if may_round else choose_dtype(config.dtype, device)
        if dtype != torch.float32:
            return Products(dtype)
        try:
            library = load_library()
            probe_products(library)
            return Products(dtype, library, _remembered_rounding(library) if may_round else None)
        except (CompileError, OSError, AssertionError) as error:
            report(f"The engine cannot use its C kernels, and is several times slower without them: {error}")
    return Products(choose_dtype(config.dtype, device))


def _remembered_rounding(library: CDLL) -> Rounding | None:
    """Returns the encoder's fastest format. It is measured once, so every start gives the same answers."""
    key = hashlib.sha256(f"{library._name} {torch.__version__}".encode()).hexdigest()[:16]
    marks = {rounding: cache_folder() / f"encoder-{key}.{rounding or 'float32'}" for rounding in _HANDICAPS}
    if not any(mark.exists() for mark in marks.values()):
        marks[min(_HANDICAPS, key=lambda r: _HANDICAPS[r] * _product_seconds(library, r))].touch()
    return next(rounding for rounding, mark in marks.items() if mark.exists())


def _product_seconds(library: CDLL, rounding: Rounding | None) -> float:
    """Times one of the encoder's products in one thread's CPU time, which other programs do not disturb."""
    product = Products(torch.float32, library, rounding).encoder_linear(torch.ones(1536, 768), None)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return min(timeit.repeat(partial(product, torch.ones(192, 768)), timer=time.thread_time, number=1))
    finally:
        torch.set_num_threads(threads)
