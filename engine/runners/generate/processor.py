"""Loads a model's processor without its video part, which would need torchvision."""

from pathlib import Path
from typing import Any

from transformers import AutoProcessor, VideoProcessorMixin
from transformers.models.smolvlm import processing_smolvlm


class _NoVideo(VideoProcessorMixin):
    """Stands in for a video processor."""

    num_frames = fps = None
    model_input_names: list[str] = []  # noqa: RUF012


def load_processor(folder: Path, *, trust_remote_code: bool = False) -> Any:
    """Returns transformers' processor for text and pictures. A window of frames is sent as pictures."""
    # SmolVLM2's processor refuses to start without this package, with which it counts a video's frames.
    smolvlm: Any = processing_smolvlm
    smolvlm.num2words = smolvlm.num2words or str
    return AutoProcessor.from_pretrained(
        folder, trust_remote_code=trust_remote_code, video_processor=_NoVideo()
    )
