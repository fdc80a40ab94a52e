"""A Qwen3-VL folder with small random weights, and what transformers answers with it."""

import json

import torch
from transformers import (
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
    Qwen2VLImageProcessorPil,
    Qwen3VLConfig,
)

from engine import Role
from engine.models.qwen3_vl.stand_ins import write_tokenizer

PATCH, TOKEN_SIDE, BUDGET = 4, 8, 16  # pixels, pixels, image tokens
PAD = "<|image_pad|>"


def write_tiny_qwen(folder, *, tied=True):
    tokenizer = write_tokenizer(folder)
    end, start, pad = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|vision_start|>", PAD])
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    }
    text = {"num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    text |= {"vocab_size": len(tokenizer), "max_position_embeddings": 1024, "rope_parameters": rope}
    vision = {"depth": 3, "num_heads": 2, "patch_size": PATCH, "num_position_embeddings": 36}
    config = Qwen3VLConfig(
        text_config={"hidden_size": 48, "intermediate_size": 64, **text},
        vision_config={"hidden_size": 24, "intermediate_size": 40, "out_hidden_size": 48, **vision}
        | {"deepstack_visual_indexes": [0, 1]},
        image_token_id=pad,
        vision_start_token_id=start,
        tie_word_embeddings=tied,
    )
    model = AutoModelForImageTextToText.from_config(config)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.2, generator=generator)
        model.lm_head.weight[start : pad + 2] = 0
    model.generation_config = GenerationConfig(eos_token_id=end, pad_token_id=end)
    model.save_pretrained(folder)
    processor = {
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "processor_class": "Qwen3VLProcessor",
        "size": {"shortest_edge": 4 * TOKEN_SIDE**2, "longest_edge": BUDGET * TOKEN_SIDE**2},
        "patch_size": PATCH,
        "image_mean": [0.5, 0.4, 0.6],
        "image_std": [0.5, 0.3, 0.4],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


class QwenOracle:
    def __init__(self, folder):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.processor = Qwen2VLImageProcessorPil.from_pretrained(folder)

    def inputs(self, prefix, prompt):
        turns = []
        for part in [*prefix, prompt]:
            if isinstance(part, Role) or not turns:
                turns.append({"role": getattr(part, "name", "user"), "content": []})
            if not isinstance(part, Role):
                turns[-1]["content"].append(
                    {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
                )
        text, *rest = self.tokenizer.apply_chat_template(turns, tokenize=False).split(PAD)
        inputs = {}
        if pictures := [part for part in prefix if not isinstance(part, str | Role)]:
            inputs = dict(self.processor(pictures, input_data_format="channels_last", return_tensors="pt"))
            for grid, after in zip(inputs["image_grid_thw"], rest, strict=True):
                text += PAD * int(grid.prod() // 4) + after
        return self.extended({**inputs, "input_ids": torch.zeros(1, 0).long()}, self.tokenizer.encode(text))

    def extended(self, inputs, tokens):
        ids = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1)
        return {
            **inputs,
            "input_ids": ids,
            "mm_token_type_ids": (ids == self.model.config.image_token_id).int(),
        }

    def generate(self, inputs, max_tokens):
        self.model.model.rope_deltas = None  # it would keep the last picture's
        output = self.model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
        return tuple(output[0, inputs["input_ids"].shape[1] :].tolist())

    @torch.inference_mode()
    def probabilities(self, inputs):
        """Of the token after each: [tokens, vocab]"""
        self.model.model.rope_deltas = None
        return self.model(**inputs).logits[0].double().softmax(1)

    def probability_of_yes(self, inputs):
        scores = self.probabilities(inputs)[-1]
        yes, no = (
            sum(scores[self.tokenizer.encode(space + form)[0]] for form in forms for space in ("", " "))
            for forms in (("yes", "Yes"), ("no", "No"))
        )
        return float(yes / (yes + no))

    def choice_probabilities(self, inputs, choices):
        """For choices that start with a capital."""
        endings, weights = [self.model.generation_config.eos_token_id, *self.tokenizer.encode(".")], {}
        for choice in choices:
            ids = self.tokenizer.encode(choice)
            scores = self.probabilities(self.extended(inputs, ids))[-len(ids) - 1 :]
            weights[choice] = float(scores[range(len(ids)), ids].prod() * scores[-1, endings].sum())
        return {choice: weight / sum(weights.values()) for choice, weight in weights.items()}
