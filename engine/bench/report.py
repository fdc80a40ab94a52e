"""A benchmark's figures, as a table and as JSON. Free of torch."""

import json
from dataclasses import asdict, dataclass
from statistics import median

from engine.config import EngineInfo

CONTENDERS = ("pipelined", "blocking", "transformers")


@dataclass(frozen=True, kw_only=True)
class Workload:
    frames: int
    tokens: int
    runs_ms: dict[str, list[float]]  # by contender

    @property
    def median_ms(self) -> dict[str, float]:
        return {name: median(runs) for name, runs in self.runs_ms.items()}


@dataclass(frozen=True, kw_only=True)
class Report:
    engine: EngineInfo
    hardware: str
    versions: dict[str, str]
    repeats: int
    workloads: list[Workload]

    def to_json(self) -> str:
        workloads = [asdict(workload) | {"median_ms": workload.median_ms} for workload in self.workloads]
        return json.dumps(asdict(self) | {"workloads": workloads}, indent=2) + "\n"

    def to_table(self) -> str:
        weights = "random weights" if self.engine.random_weights else "real weights"
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        lines = [
            f"{self.engine.model} ({weights}), {self.engine.dtype}, {self.hardware}; {versions}",
            f"Milliseconds from tile to last token, medians of {self.repeats}. Every frame is cold.",
            "",
            _row("frames", "tokens", *CONTENDERS, "speed-up"),
        ]
        for workload in self.workloads:
            ms = workload.median_ms
            times = [f"{ms[name]:.1f}" if name in ms else "-" for name in CONTENDERS]
            speed_up = f"{ms['transformers'] / ms['pipelined']:.2f}x" if "transformers" in ms else "-"
            lines.append(_row(workload.frames, workload.tokens, *times, speed_up))
        return "\n".join(lines)


def _row(frames: object, tokens: object, *cells: str) -> str:
    return f"{frames!s:>6}{tokens!s:>8}" + "".join(f"{cell:>14}" for cell in cells)
