"""Loads a model's processor without its video part, which would need torchvision."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import AutoProcessor, ProcessorMixin


class _NoVideo(dict[str, Any]):
    """Stands in for a video processor. It is a dict because a processor logs its parts as JSON."""

    num_frames = fps = None
    model_input_names = ()


def load_processor(folder: Path, *, trust_remote_code: bool = False) -> Any:
    """Returns transformers' processor for text and pictures. A window of frames is sent as pictures."""
    no_video = _NoVideo()
    check: Any = ProcessorMixin.check_argument_for_proper_class

    def check_all_but_video(processor: Any, name: str, part: object) -> object:
        return None if part is no_video else check(processor, name, part)

    with (
        patch.object(ProcessorMixin, "check_argument_for_proper_class", check_all_but_video),
        # SmolVLM2's processor refuses to start without this package, with which it counts a video's frames.
        patch("transformers.models.smolvlm.processing_smolvlm.num2words", str),
    ):
        return AutoProcessor.from_pretrained(
            folder, trust_remote_code=trust_remote_code, video_processor=no_video
        )
