"""What transformers answers, with no code of ours on the way."""

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer


def noise(seed, side=32):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)


class Oracle:
    def __init__(self, model):
        self.model = AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(model)

    def inputs(self, prefix, prompt):
        """For pictures that are tiles already."""
        vision = self.model.config.vision_config
        count = (vision.image_size // vision.patch_size // self.model.config.scale_factor) ** 2
        markup = f"<fake_token_around_image><global-img>{'<image>' * count}<fake_token_around_image>"
        parts = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in prefix]
        turn = {"role": "user", "content": [*parts, {"type": "text", "text": prompt}]}
        text = self.tokenizer.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        inputs = dict(self.tokenizer(text.replace("<image>", markup), return_tensors="pt"))
        if tiles := [part for part in prefix if not isinstance(part, str)]:
            inputs["pixel_values"] = torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2)[None] / 127.5 - 1
        return inputs

    def generate(self, inputs, max_tokens):
        output = self.model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
        return tuple(output[0, inputs["input_ids"].shape[1] :].tolist())

    def probability_of_yes(self, inputs):
        with torch.inference_mode():
            scores = self.model(**inputs).logits[0, -1].double().softmax(0)
        yes, no = (
            sum(scores[self.tokenizer.encode(form)[0]] for form in (w, w.title(), f" {w}", f" {w.title()}"))
            for w in ("yes", "no")
        )
        return float(yes / (yes + no))
