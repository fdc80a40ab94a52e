"""Folders of small detection models with random weights."""

import torch
import transformers as hf
from tokenizers import pre_tokenizers
from transformers.models.owlvit.image_processing_pil_owlvit import OwlViTImageProcessorPil
from transformers.models.yolos.image_processing_pil_yolos import YolosImageProcessorPil

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _save(model, processor, folder):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.15, generator=generator)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def write_owl_vit(folder):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer({t: i for i, t in enumerate(tokens)}, [], pad_token="!", model_max_length=16)
    text = SIZES | {"vocab_size": len(tokens), "bos_token_id": 512, "eos_token_id": 513}
    vision = SIZES | {"image_size": 32, "patch_size": 8}
    model = hf.OwlViTForObjectDetection(
        hf.OwlViTConfig(text_config=text, vision_config=vision, projection_dim=32)
    )
    return _save(
        model,
        hf.OwlViTProcessor(OwlViTImageProcessorPil(size={"height": 32, "width": 32}), tokenizer),
        folder,
    )


def write_yolos(folder):
    labels = dict(enumerate(["N/A", "person", "Stop Sign"]))
    config = hf.YolosConfig(
        **SIZES, image_size=[32, 32], patch_size=8, num_detection_tokens=12, id2label=labels
    )
    processor = YolosImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 64})
    return _save(hf.YolosForObjectDetection(config), processor, folder)
