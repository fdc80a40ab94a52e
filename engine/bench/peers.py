"""The vision encoder in 8 bits on other CPU runtimes, as the bar for a cold frame. None is a dependency."""

import logging
import os
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.bench.baseline import Baseline
from engine.bench.report import PeerRuns
from engine.bench.trace import tracing
from engine.bench.video import cold_picture, forget_cold
from engine.request import Branch, Pixels, Request
from engine.runners.engine import Engine

Planes = NDArray[np.float32]  # [1, 3, side, side], normalised
Encoder = Callable[[Planes], object]

_CALIBRATION_TILES = 8


class _Encoder(torch.nn.Module):
    """transformers' encoder and connector for one whole tile, without the masks that cannot be exported."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision, self.connector = model.model.vision_model, model.model.connector

    def forward(self, planes: Tensor) -> Any:
        embeddings = self.vision.embeddings
        hidden = embeddings.patch_embedding(planes).flatten(2).transpose(1, 2)
        hidden = hidden + embeddings.position_embedding.weight
        for layer in self.vision.encoder.layers:
            hidden = layer(hidden, None)
        return self.connector(self.vision.post_layernorm(hidden))


def _onnx_runtime(file: Path, samples: list[Planes]) -> Encoder:
    """Builds the encoder in ONNX Runtime, with dynamic quantisation and 7-bit weights by channel."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    onnxruntime.disable_telemetry_events()
    quantised = file.with_suffix(".int8.onnx")
    quantize_dynamic(file, quantised, ["MatMul"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next in turn
    session = onnxruntime.InferenceSession(quantised, options, ["CPUExecutionProvider"])
    return lambda planes: session.run(None, {"planes": planes})


def _openvino(file: Path, samples: list[Planes]) -> Encoder:
    """Builds the encoder in OpenVINO, with static quantisation that NNCF calibrates on the samples."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # both then run without it
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)
    core = openvino.Core()
    model = nncf.quantize(
        core.read_model(file),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    encoder: Encoder = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    return encoder


# By name: the packages that it needs, its own first, and what builds it.
_PEERS = {
    "ONNX Runtime": (("onnxruntime", "onnx"), _onnx_runtime),
    "OpenVINO": (("openvino", "nncf", "onnx"), _openvino),
}


def installed_peers() -> list[str]:
    return [name for name, (packages, _) in _PEERS.items() if all(map(find_spec, packages))]


def _build_peers(model: Any, samples: list[Planes]) -> dict[str, Encoder]:
    """Returns each installed peer's encoder, by name and version. `model` is transformers', in float32."""
    peers = {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore")
        file, example = Path(folder, "encoder.onnx"), (torch.from_numpy(samples[0]),)
        with torch.no_grad():
            torch.onnx.export(_Encoder(model).eval(), example, file, input_names=["planes"], dynamo=False)
        for name in installed_peers():
            packages, build = _PEERS[name]
            peers[f"{name} {version(packages[0])}"] = build(file, samples)
    return peers


def time_peers(engine: Engine, tiles: list[Pixels], branch: Branch, repeats: int) -> PeerRuns:
    """Times the engine's cold frame and each peer's encoder in turns, after a round of warm-up."""
    baseline = Baseline(engine._loaded.folder, engine.info)
    samples = [baseline.planes([tile]).numpy() for tile in tiles[:_CALIBRATION_TILES]]
    peers = _build_peers(baseline.model.float(), samples)

    def time_round() -> list[float]:
        with tracing(engine._pipeline) as steps:
            request = Request([cold_picture(engine, 0, tiles[0])], [branch])
            cold = timeit.timeit(partial(engine.generate, request), number=1)
        forget_cold(engine, 1)
        prefill = sum(step.seconds("forward", "sample") for step in steps)
        return [cold, prefill, *(timeit.timeit(partial(run, samples[0]), number=1) for run in peers.values())]

    rounds = [time_round() for _ in range(1 + repeats)][1:]
    cold, prefill, *encoders = (1e3 * median(seconds) for seconds in zip(*rounds, strict=True))
    return PeerRuns(cold_ms=cold, prefill_ms=prefill, encoder_ms=dict(zip(peers, encoders, strict=True)))
