"""`python -m engine.bench`: `vlmstream bench` for a machine that has only the engine's libraries."""

import argparse
import sys
from pathlib import Path

from engine.bench.run import run_bench
from engine.config import DEFAULT_MODEL, DTYPES, EngineConfig, LoadError

parser = argparse.ArgumentParser(prog="python -m engine.bench", description=__doc__)
parser.add_argument("--model", default=DEFAULT_MODEL)
parser.add_argument("--device", default="auto")
parser.add_argument("--dtype", default="auto", choices=DTYPES)
parser.add_argument("--eager", action="store_true")
parser.add_argument("--random-weights", action="store_true")
parser.add_argument("--repeats", type=int, default=3, choices=range(1, 1001), metavar="N")
parser.add_argument("--tiles", action="store_true")
parser.add_argument("--video", type=Path, metavar="FILE")
parser.add_argument("--frames", type=int, default=30, choices=range(1, 1001), metavar="N")
parser.add_argument("--timeline", type=Path, metavar="FILE")
parser.add_argument("--json", type=Path, metavar="FILE")
flags = parser.parse_args()
try:
    config = EngineConfig(
        model=flags.model,
        device=flags.device,
        dtype=flags.dtype,
        eager=flags.eager,
        random_weights=flags.random_weights,
        tiles=flags.tiles,
    )
    report = run_bench(
        config, flags.repeats, lambda line: print(line, file=sys.stderr), flags.video, flags.frames
    )
    print(report.to_table())
    report.write(flags.json, flags.timeline)
except (LoadError, ValueError, OSError) as error:
    parser.exit(2, f"error: {error}\n")
