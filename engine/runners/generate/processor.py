"""Loads a model's processor without its video part, which would need torchvision."""

import json
from collections import ChainMap
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES  # type: ignore[attr-defined]
from transformers.models.smolvlm import processing_smolvlm

_CONFIGS = ("processor_config.json", "preprocessor_config.json", "tokenizer_config.json", "config.json")


class _NoVideo(dict[str, Any]):
    """Stands in for a video processor. It is a dict because a processor logs its parts as JSON."""

    num_frames = fps = None
    model_input_names = ()


def load_processor(folder: Path, *, trust_remote_code: bool = False) -> Any:
    """Returns transformers' processor for text and pictures. A window of frames is sent as pictures."""
    configs = [json.loads(file.read_bytes()) for name in _CONFIGS if (file := Path(folder, name)).exists()]
    written = ChainMap(*configs)
    name = written.get("processor_class") or PROCESSOR_MAPPING_NAMES.get(written.get("model_type", ""), "")
    has_own_code = any("AutoProcessor" in config.get("auto_map", ()) for config in configs)
    base: Any = getattr(transformers, name, None)
    if base is None or (has_own_code and trust_remote_code):
        return transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trust_remote_code)

    def check_all_but_video(processor: Any, name: str, part: object) -> object:
        return (
            None
            if isinstance(part, _NoVideo)
            else base.check_argument_for_proper_class(processor, name, part)
        )

    # SmolVLM2's processor refuses to start without this package, with which it counts a video's frames.
    smolvlm: Any = processing_smolvlm
    smolvlm.num2words = smolvlm.num2words or str
    subclass: Any = type(name, (base,), {"check_argument_for_proper_class": check_all_but_video})
    return subclass.from_pretrained(folder, trust_remote_code=trust_remote_code, video_processor=_NoVideo())
