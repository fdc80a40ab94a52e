"""The published models' shapes with a stand-in tokenizer, so that they can be timed without the hub."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GenerationConfig, PreTrainedTokenizerFast

from engine.models.qwen3_vl.prompts import CONTROL

_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant{{ '\\n' }}"
)
_WORDS = ["Yes", "No", "yes", "no", " Yes No yes no", "system", "user", "assistant", "Is there a person?"]
_VOCAB = 151_936
_TEXT = {
    "vocab_size": _VOCAB,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 262_144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]},
}
_SMALL_ENCODER = {
    "depth": 24,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "deepstack_visual_indexes": [5, 11, 17],
}
_LARGE_ENCODER = {
    "depth": 27,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "deepstack_visual_indexes": [8, 16, 24],
}


def write_tokenizer(folder: Path, vocab: int = 0) -> Any:
    """Writes a tokenizer of bytes and a few words, and returns it. Made-up tokens fill it up to `vocab`."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        _WORDS,
        trainers.BpeTrainer(special_tokens=list(CONTROL), initial_alphabet=alphabet, show_progress=False),
    )
    written = json.loads(backend.to_str())
    written["model"]["vocab"] |= {f"#{token}": token for token in range(backend.get_vocab_size(), vocab)}
    filled = Tokenizer.from_str(json.dumps(written))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=filled, chat_template=_TEMPLATE)
    tokenizer.save_pretrained(folder)
    return tokenizer


def _write(
    folder: Path, *, layers: int, width: int, inner: int, heads: int, encoder: dict[str, Any], tied: bool
) -> None:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    config = {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": tied,
        "text_config": {**_TEXT, **sizes, "num_attention_heads": heads},
        "vision_config": {**encoder, "num_heads": 16, "out_hidden_size": width},
    }
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "min_pixels": 256**2, "max_pixels": 4096**2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    end = write_tokenizer(folder, _VOCAB).convert_tokens_to_ids("<|im_end|>")
    GenerationConfig(eos_token_id=end).save_pretrained(folder)


STAND_INS = {
    f"Qwen/Qwen3-VL-{size}-Instruct": partial(
        _write, layers=layers, width=width, inner=inner, heads=heads, encoder=encoder, tied=tied
    )
    for size, layers, width, inner, heads, encoder, tied in [
        ("2B", 28, 2048, 6144, 16, _SMALL_ENCODER, True),
        ("4B", 36, 2560, 9728, 32, _SMALL_ENCODER, True),
        ("8B", 36, 4096, 12_288, 32, _LARGE_ENCODER, False),
    ]
}
