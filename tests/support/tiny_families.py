"""Small random models of families that the engine lacks, for the transformers runner."""

import json

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig, PreTrainedTokenizerFast

from tests.support.tiny_model import byte_tokenizer

CONTEXT = 256
MARKS = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>", "video_token": "<video>"}
CONTROL = ["<pad>", "<bos>", "<end>", *MARKS.values()]
PAD, BOS, END, BOI, EOI, IMAGE, VIDEO = range(len(CONTROL))
TEMPLATE = (
    "<bos>{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else 'PICTURE' }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
SQUARE = {"image_size": 32, "patch_size": 8, **SIZES}
FAMILIES = {
    "llava": {
        "picture": "<image>",
        "text": {"model_type": "llama"},
        "config": {
            "vision_config": {"model_type": "clip_vision_model", **SQUARE},
            "image_token_index": IMAGE,
        },
        "pictures": {"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 32},
        "processor": {
            "processor_class": "LlavaProcessor",
            "patch_size": 8,
            "vision_feature_select_strategy": "default",
            "num_additional_image_tokens": 1,
        },
    },
    "gemma3": {  # with a window that is shorter than the prompts, and pictures that see ahead
        "picture": "<boi>",
        "text": {
            "head_dim": 16,
            "sliding_window": 16,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        "config": {
            "vision_config": SQUARE,
            "mm_tokens_per_image": 4,
            "boi_token_index": BOI,
            "eoi_token_index": EOI,
            "image_token_index": IMAGE,
            "tie_word_embeddings": False,
        },
        "pictures": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 32, "width": 32}},
        "processor": {"processor_class": "Gemma3Processor", "image_seq_length": 4},
    },
    "qwen2_vl": {  # with a video part, positions in three parts, and more tokens for a larger picture
        "picture": "<boi><image><eoi>",
        "text": {
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
        },
        "config": {
            "vision_config": {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
            "vision_start_token_id": BOI,
            "vision_end_token_id": EOI,
            "image_token_id": IMAGE,
            "video_token_id": VIDEO,
        },
        "pictures": {"image_processor_type": "Qwen2VLImageProcessor"},
        "processor": {"processor_class": "Qwen2VLProcessor"},
    },
}


def write_family(folder, model_type):
    family = FAMILIES[model_type]
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(CONTROL),
        chat_template=TEMPLATE.replace("PICTURE", family["picture"]),
        extra_special_tokens=MARKS,
        pad_token="<pad>",
        bos_token="<bos>",
        eos_token="<end>",
    )
    text = {"num_key_value_heads": 1, "vocab_size": len(tokenizer), "max_position_embeddings": CONTEXT}
    text |= {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": END, **SIZES, **family["text"]}
    config = AutoConfig.for_model(model_type, text_config=text, **family["config"])
    model, generator = AutoModelForImageTextToText.from_config(config), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.2, generator=generator)
        model.lm_head.weight[: len(CONTROL)] = 0
    # The runner must not follow these.
    model.generation_config = GenerationConfig(eos_token_id=END, do_sample=True, repetition_penalty=5.0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(family["pictures"]))
    (folder / "processor_config.json").write_text(json.dumps(family["processor"]))
    return folder
