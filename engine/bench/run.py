"""Times the pipelined loop, the blocking loop and transformers on the same work."""

import platform
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from engine.bench.baseline import Baseline
from engine.bench.report import Report, Workload
from engine.config import EngineConfig, LoadError
from engine.engine import Engine
from engine.events import Result
from engine.request import Branch, Grid, Pixels, Request

PROMPT = "Describe this image."
LONG_ANSWER = 24

Contender = Callable[[list[Pixels], int], list[list[int]]]  # (tiles, tokens) -> answers


def run_bench(config: EngineConfig, repeats: int, say: Callable[[str], object]) -> Report:
    say(f"Loading {config.model}")
    engine = Engine(config)
    contenders: dict[str, Contender] = {
        "pipelined": partial(_generate, engine, True),
        "blocking": partial(_generate, engine, False),
    }
    if not (engine.info.locates or config.tiles):  # transformers has no Moondream, and the baseline no tiling
        baseline = Baseline(engine._loaded.folder, engine.info)
        prompt = engine._loaded.prompts.encode((Grid(),), Branch(PROMPT))
        contenders["transformers"] = lambda tiles, tokens: baseline.generate(tiles, prompt, tokens)
    device = torch.device(engine.info.device)
    batch = 32 if device.type == "cuda" else 4
    side = engine.info.tile * (2 if config.tiles else 1)
    tiles = list(np.random.default_rng(0).integers(0, 256, (batch, side, side, 3), np.uint8))
    workloads = []
    for frames, tokens in [(1, 1), (1, LONG_ANSWER), (batch, LONG_ANSWER)]:
        say(f"Timing {frames} x {tokens} tokens")
        runs_ms = _time_in_turns(contenders, tiles[:frames], tokens, repeats)
        workloads.append(Workload(frames=frames, tokens=tokens, runs_ms=runs_ms))
    versions = {"torch": str(torch.__version__), "transformers": transformers.__version__}
    return Report(
        engine=engine.info,
        hardware=_hardware(device),
        versions=versions,
        repeats=repeats,
        workloads=workloads,
    )


def _generate(engine: Engine, overlap: bool, tiles: list[Pixels], tokens: int) -> list[list[int]]:
    engine._pipeline.overlap = overlap  # the same weights, pool and graphs for both
    requests = [Request([tile], [Branch(PROMPT, max_tokens=tokens, ignore_eos=True)]) for tile in tiles]
    results = [event for event in engine.stream(*requests) if isinstance(event, Result)]
    if error := next((result.error for result in results if result.error), None):
        raise LoadError(f"cannot run the benchmark: {error}")
    return [list(result.tokens) for result in results]


def _time_in_turns(
    contenders: dict[str, Contender], tiles: list[Pixels], tokens: int, repeats: int
) -> dict[str, list[float]]:
    """Taking turns spreads a machine's drift evenly. The first round warms up and is not counted."""
    runs_ms: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, generate in contenders.items():
            started = time.perf_counter()
            answers = generate(tiles, tokens)
            runs_ms[name].append((time.perf_counter() - started) * 1e3)
            if [len(answer) for answer in answers] != [tokens] * len(tiles):
                raise RuntimeError(f"{name} did other work than {len(tiles)} x {tokens} tokens")
    return {name: runs[1:] for name, runs in runs_ms.items()}


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{named[1] if named else platform.machine()}, {torch.get_num_threads()} threads"
