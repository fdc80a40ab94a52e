"""Times the pipelined loop, the blocking loop and transformers on the same work."""

import platform
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from engine.bench.baseline import Baseline
from engine.bench.floor import floor_ms, measure_rates
from engine.bench.peers import installed_peers, time_peers
from engine.bench.report import Report, Workload
from engine.bench.steps import step_parts, trace_answers
from engine.bench.timeline import draw_timelines
from engine.bench.video import cold_picture, forget_cold, read_clip, time_video
from engine.config import EngineConfig, LoadError
from engine.events import Result
from engine.models.prompts import Layout
from engine.request import Branch, Grid, Pixels, Request, YesNo
from engine.runners.engine import Engine
from engine.system import peak_memory, processor_name

PROMPT, QUESTION = "Describe this image.", "Is there a person in this image?"
LONG_ANSWER = 24
MODES = {"blocking": False, "pipelined": True}

Contender = Callable[[list[Pixels], int], list[list[int]]]  # (tiles, tokens) -> answers


def run_bench(
    config: EngineConfig,
    repeats: int,
    inform: Callable[[str], object],
    video: Path | None = None,
    frames: int = 30,
) -> Report:
    """Runs the whole benchmark. `inform` gets a line at the start of each part."""
    clip = read_clip(video, frames)
    inform(f"Loading {config.model}")
    engine = Engine(config)
    engine.warm_up()  # so that no capture is timed
    device, hardware = torch.device(engine.info.device), _hardware(torch.device(engine.info.device))
    pictures = [engine.info.tiling.cut(clip.pop(0)) for _ in range(len(clip))]
    batches = [1, 8, 32, 128] if device.type == "cuda" else [1, 4]
    side = engine.info.tile * (2 if config.tiles else 1)
    tiles = list(np.random.default_rng(0).integers(0, 256, (batches[-1], side, side, 3), np.uint8))
    _generate(engine, True, tiles[:1], LONG_ANSWER)  # warms up, and shows that it can run

    runs, parts, traces = [], [], {}
    for mode, overlap in MODES.items():
        inform(f"Timing video and steps, {mode}")
        engine._pipeline.overlap = overlap  # the same weights, pool and graphs for both
        for branch in (Branch(QUESTION, constraint=YesNo(), max_tokens=1), _forced(LONG_ANSWER)):
            runs.append(time_video(engine, mode, pictures, branch))
        engine.forget("bench")
        for batch in batches:
            traces[mode] = trace_answers(engine, tiles[:batch], PROMPT, LONG_ANSWER)
            parts.append(step_parts(mode, batch, traces[mode]))
    peak_bytes = {"host": peak_memory()}
    if device.type == "cuda":
        peak_bytes["device"] = torch.cuda.max_memory_reserved(device)

    rates, cut = measure_rates(device, engine._loaded.products), engine.info.tiling.cut(tiles[0])
    layout = Layout(engine._loaded.model.shape.vision.token_grid(*cut.pixels.shape[1:3]), cut.grid or Grid())
    prompt = engine._loaded.prompts.encode((layout,), Branch(PROMPT))
    floor = partial(floor_ms, engine._loaded, rates, tiles=len(cut.pixels), prompt=len(prompt))
    sizes = [(1, 1), *[(1, 3)] * engine.info.locates, *((batch, LONG_ANSWER) for batch in batches)]
    contenders, workloads = _contenders(engine, prompt), []
    for batch, tokens in sizes + [(batches[-1], 1)] * (device.type == "cuda"):
        inform(f"Timing {batch} x {tokens} tokens")
        runs_ms = _time_in_turns(contenders, tiles[:batch], tokens, repeats)
        workloads.append(
            Workload(
                frames=batch, tokens=tokens, runs_ms=runs_ms, floor_ms=floor(frames=batch, tokens=tokens)
            )
        )
    peers = None
    if device.type == "cpu" and "transformers" in contenders and installed_peers():
        inform(f"Timing {' and '.join(installed_peers())}")
        question = Branch(QUESTION, constraint=YesNo())
        peers = time_peers(engine, [picture.pixels[0] for picture in pictures], question, repeats)
    return Report(
        engine=engine.info,
        hardware=hardware,
        versions={"torch": str(torch.__version__), "transformers": transformers.__version__},
        repeats=repeats,
        rates=rates,
        workloads=workloads,
        clip=video.name if video else "a made-up scene",
        video=runs,
        steps=parts,
        peak_bytes=peak_bytes,
        peers=peers,
        timeline=draw_timelines(traces, f"Decoding {parts[-1].rows} rows on {hardware}"),
    )


def _forced(tokens: int) -> Branch:
    return Branch(PROMPT, max_tokens=tokens, ignore_eos=True)


def _contenders(engine: Engine, prompt: tuple[int, ...]) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {mode: partial(_generate, engine, on) for mode, on in MODES.items()}
    if not (engine.info.locates or engine.info.tiles):  # the baseline takes only SmolVLM's single tile
        baseline = Baseline(engine._loaded.folder, engine.info)
        contenders["transformers"] = partial(baseline.generate, prompt)
        if engine.info.device.startswith("cuda"):
            contenders["compiled"] = partial(baseline.generate, prompt, cache="static")
    return contenders


def _generate(engine: Engine, overlap: bool, tiles: list[Pixels], tokens: int) -> list[list[int]]:
    engine._pipeline.overlap = overlap
    requests = [
        Request([cold_picture(engine, *numbered)], [_forced(tokens)]) for numbered in enumerate(tiles)
    ]
    results = [event for event in engine.stream(*requests) if isinstance(event, Result)]
    forget_cold(engine, len(tiles))
    if error := next((result.error for result in results if result.error), None):
        raise LoadError(f"cannot run the benchmark: {error}")
    return [list(result.tokens) for result in results]


def _time_in_turns(
    contenders: dict[str, Contender], tiles: list[Pixels], tokens: int, repeats: int
) -> dict[str, list[float]]:
    """Returns each contender's times, after a warm-up round. Taking turns spreads the machine's drift."""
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
    if device.type == "mps":
        return f"the GPU of an Apple {platform.machine()}"
    if device.type != "cpu":
        return str(torch.get_device_module(device).get_device_name(device))
    return f"{processor_name()}, {torch.get_num_threads()} threads"
