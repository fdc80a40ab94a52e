"""What transformers answers, with no code of ours on the way."""

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer


def noise(seed, side=32):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)


def check_choice(result, expected):
    assert list(result.probabilities) == list(expected)
    np.testing.assert_allclose(
        np.log(list(result.probabilities.values())), np.log(list(expected.values())), atol=2e-3
    )
    assert (result.text, result.finish) == (max(expected, key=expected.get), "stop")
    assert result.probability == result.probabilities[result.text]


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

    def choice_probabilities(self, inputs, choices):
        """Of the answer being the choice, as typed or with a capital, and then a full stop or the end."""
        endings, weights = [self.model.generation_config.eos_token_id, *self.tokenizer.encode(".")], {}
        prompt = inputs["input_ids"]
        with torch.inference_mode():
            seen = self.model.model.get_image_features(inputs["pixel_values"]).pooler_output
            for choice in choices:
                weights[choice] = 0
                for form in {choice, choice[0].upper() + choice[1:]}:
                    ids = self.tokenizer.encode(f" {form}")
                    tokens = torch.cat([prompt, torch.tensor([ids])], 1)
                    embeddings = self.model.get_input_embeddings()(tokens)
                    embeddings[tokens == self.model.config.image_token_id] = seen[0].flatten(0, -2)
                    logits = self.model(inputs_embeds=embeddings).logits[0, prompt.shape[1] - 1 :]
                    scores = logits.double().softmax(1)
                    weights[choice] += float(scores[range(len(ids)), ids].prod() * scores[-1, endings].sum())
        return {choice: weight / sum(weights.values()) for choice, weight in weights.items()}

    def probability_of_yes(self, inputs):
        with torch.inference_mode():
            scores = self.model(**inputs).logits[0, -1].double().softmax(0)
        yes, no = (
            sum(scores[self.tokenizer.encode(form)[0]] for form in (w, w.title(), f" {w}", f" {w.title()}"))
            for w in ("yes", "no")
        )
        return float(yes / (yes + no))
