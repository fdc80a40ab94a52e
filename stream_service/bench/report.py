"""What `bench --host` found. As JSON, these are the fields that docs/commands.md describes."""

from dataclasses import dataclass

CAMERA_FPS = 30


@dataclass(frozen=True, kw_only=True)
class HostFigures:
    """The figures of one run. Times are CPU milliseconds for each frame that was answered."""

    fps: float  # of each stream
    frames_received: int
    frames_answered: int
    answered: float  # the share of received frames that were answered
    event_loop_ms: float
    engine_ms: float
    other_threads_ms: float  # the service's, which decode and copy, and can use many cores
    cameras_at_30_fps: int  # that the slower of the event loop and the engine can serve


@dataclass(frozen=True, kw_only=True)
class HostReport:
    model: str
    processor: str
    cores: int
    streams: int
    width: int
    height: int
    jpeg_bytes: int
    paced: HostFigures  # the cameras take turns, and every frame is decoded
    bursts: HostFigures  # the cameras send at the same moment, and frames were decoded beforehand

    def to_text(self) -> str:
        rows = {
            "Frames a second, each stream": "{0.fps:.3g}",
            "Frames answered": "{0.frames_answered:,}",
            "Share answered": "{0.answered:.1%}",
            "The event loop, CPU ms a frame": "{0.event_loop_ms:.2f}",
            "The engine's thread, CPU ms a frame": "{0.engine_ms:.2f}",
            "Other threads, CPU ms a frame": "{0.other_threads_ms:.2f}",
            f"Cameras at {CAMERA_FPS} fps, by the first two": "{0.cameras_at_30_fps}",
        }
        cells = [("", "Paced", "Bursts")]
        cells += [(name, cell.format(self.paced), cell.format(self.bursts)) for name, cell in rows.items()]
        lines = [
            f"{self.model}, on a device that takes no time",
            f"{self.processor}, {self.cores} cores",
            f"{self.streams} streams of {self.width}x{self.height} JPEGs ({self.jpeg_bytes / 1e3:.0f} kB), "
            "with one yes/no each",
            "",
            *(f"{name:<36}{paced:>9}{bursts:>9}" for name, paced, bursts in cells),
            "",
            "Paced: the cameras take turns, no faster than these cores can decode.",
            "Bursts: they send together and nothing is decoded, so the two threads work without a pause.",
        ]
        return "\n".join(lines)
