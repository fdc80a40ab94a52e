"""A benchmark's figures, as tables and as JSON. This module imports no torch."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from engine.config import EngineInfo

CONTENDERS = ("pipelined", "blocking", "transformers", "compiled")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The times of one batch of cold frames with answers of one length."""

    frames: int
    tokens: int
    runs_ms: dict[str, list[float]]  # by contender
    floor_ms: float

    @property
    def median_ms(self) -> dict[str, float]:
        return {name: median(runs) for name, runs in self.runs_ms.items()}

    @property
    def baseline_ms(self) -> float | None:
        """The median of transformers' faster mode."""
        return min((ms for name, ms in self.median_ms.items() if name in CONTENDERS[2:]), default=None)


@dataclass(frozen=True, kw_only=True)
class VideoRun:
    """The times of one stream's consecutive frames."""

    mode: str
    tokens: int
    frames: int
    mean_ms: float
    slowest_ms: float
    patches_reused: float
    drafts_accepted: float | None


@dataclass(frozen=True, kw_only=True)
class StepParts:
    """Where the time of a step goes, at one batch size."""

    mode: str
    rows: int
    vision_ms: float  # a frame, as is the next
    prefill_ms: float
    decode_ms: float  # from one decoding step to the next; the next three are its parts
    forward_ms: float
    sample_ms: float
    host_ms: float
    idle_share: float  # while decoding
    zombie_share: float  # of all device time


@dataclass(frozen=True, kw_only=True)
class PeerRuns:
    """A cold frame's first token, beside other runtimes' encoders. All are medians."""

    cold_ms: float
    prefill_ms: float  # the part of it that is not vision
    encoder_ms: dict[str, float]  # by peer


@dataclass(frozen=True, kw_only=True)
class Rates:
    """The measured speeds of the device's arithmetic and memory."""

    flops: float
    encoder_flops: float  # of its products, which may be in 8 bits
    bytes_per_s: float


@dataclass(frozen=True, kw_only=True)
class Report:
    engine: EngineInfo
    hardware: str
    versions: dict[str, str]
    repeats: int
    rates: Rates
    workloads: list[Workload]
    clip: str
    video: list[VideoRun]
    steps: list[StepParts]
    peak_bytes: dict[str, int]  # the engine's, before transformers' model is loaded
    peers: PeerRuns | None = None
    timeline: str  # an SVG picture

    def write(self, json_file: Path | None, timeline_file: Path | None) -> None:
        for file, text in [(json_file, self.to_json()), (timeline_file, self.timeline)]:
            if file:
                file.write_text(text, encoding="utf-8")

    def to_json(self) -> str:
        workloads = [asdict(workload) | {"median_ms": workload.median_ms} for workload in self.workloads]
        figures = {name: value for name, value in asdict(self).items() if name != "timeline"}
        return json.dumps(figures | {"workloads": workloads}, indent=2) + "\n"

    def to_table(self) -> str:
        weights = "random weights" if self.engine.random_weights else "real weights"
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        memory = ", ".join(f"{size / 1e6:,.0f} MB on the {place}" for place, size in self.peak_bytes.items())
        head = [
            f"{self.engine.model} ({weights}), {self.engine.dtype}, {self.hardware}; {versions}",
            f"Measured: {self.rates.flops / 1e9:,.0f} GFLOP/s, "
            f"{self.rates.encoder_flops / 1e9:,.0f} when encoding, {self.rates.bytes_per_s / 1e9:,.1f} GB/s.",
            f"Kernels: {self.engine.kernels}. Shortcuts: {', '.join(self.engine.shortcuts) or 'none'}.",
            f"Peak memory: {memory}.",
        ]
        tables = [
            head,
            self._cold(),
            *([_peers(self.peers)] if self.peers else []),
            self._video(),
            self._steps(),
        ]
        return "\n\n".join("\n".join(lines) for lines in tables)

    def _cold(self) -> Iterator[str]:
        names = [name for name in CONTENDERS if name in self.workloads[0].runs_ms]
        yield f"Cold frames, forced lengths: ms from tile to last token, medians of {self.repeats}."
        yield _row("frames", "tokens", *names, "speed-up", "over floor", "frames/s")
        for work in self.workloads:
            ms = work.median_ms["pipelined"]
            ratios = (_times(work.baseline_ms, ms), _times(ms, work.floor_ms), work.frames / ms * 1e3)
            yield _row(work.frames, work.tokens, *(work.median_ms[name] for name in names), *ratios)

    def _video(self) -> Iterator[str]:
        forced = " Draft acceptance is forced." * self.engine.random_weights
        yield f"Video: {self.video[0].frames} consecutive frames of {self.clip}.{forced}"
        yield _row("mode", "tokens", "mean ms", "slowest ms", "speed-up", "patches kept", "drafts right")
        for run in self.video:
            alone = next(w for w in self.workloads if (w.frames, w.tokens) == (1, run.tokens)).baseline_ms
            shares = map(_percent, (run.patches_reused, run.drafts_accepted))
            yield _row(run.mode, run.tokens, run.mean_ms, run.slowest_ms, _times(alone, run.mean_ms), *shares)

    def _steps(self) -> Iterator[str]:
        yield "Parts, in milliseconds: vision and prefill for a cold frame, and the rest for a decoding step."
        yield _row(
            "mode",
            "rows",
            "vision",
            "prefill",
            "step",
            "forward",
            "sample",
            "host",
            "idle",
            "zombies",
            width=9,
        )
        for parts in self.steps:
            mode, rows, *times, idle, zombies = asdict(parts).values()
            yield _row(mode, rows, *times, _percent(idle), _percent(zombies), width=9)


def _peers(runs: PeerRuns) -> Iterator[str]:
    yield "Peers: ms for a cold frame's first token, with their 8-bit encoders and our prefill."
    yield f"{'':>24}{'encoder':>14}{'in all':>14}{'ours is':>14}"
    for name, ms in {"vlmstream": runs.cold_ms - runs.prefill_ms, **runs.encoder_ms}.items():
        total = ms + runs.prefill_ms
        yield f"{name:>24}{ms:>14.2f}{total:>14.2f}{_times(total, runs.cold_ms):>14}"


def _times(slower: float | None, faster: float) -> str:
    return f"{slower / faster:.2f}x" if slower else "-"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _row(first: object, second: object, *cells: object, width: int = 14) -> str:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells)
    return f"{first!s:>9}{second!s:>8}" + "".join(f"{text!s:>{width}}" for text in texts)
