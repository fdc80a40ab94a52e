"""A small Moondream 2 with random weights, and an oracle for it.

The oracle is transformers' Phi and SigLIP, with the projector and the region loop written out one step at a
time. It shares no code with the engine, and the checkpoint is made from its modules.
"""

import json
import math

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from transformers import PhiConfig, PhiForCausalLM, SiglipVisionConfig, SiglipVisionModel

from tests.support.tiny_model import byte_tokenizer

SIDE, PATCH, MARGIN, MAX_CROPS = 20, 4, 1, 12
GRID = SIDE // PATCH
WIDTH, VISION_WIDTH, INNER, VOCAB = 32, 24, 40, 32_709  # the highest id in a prompt is 32,708
CONFIG = {
    "text": {
        "dim": WIDTH,
        "ff_dim": 48,
        "n_layers": 2,
        "n_heads": 4,
        "vocab_size": VOCAB,
        "max_context": 192,
    },
    "vision": {"enc_dim": VISION_WIDTH, "enc_ff_dim": 36, "enc_n_layers": 2, "enc_n_heads": 2}
    | {"enc_patch_size": PATCH, "crop_size": SIDE, "overlap_margin": MARGIN, "proj_inner_dim": INNER},
    "region": {"inner_dim": INNER, "coord_feat_dim": 8, "size_feat_dim": 12},
}
CAPTIONS = {"short": 12492, "normal": 6382, "long": 4059}


class Mlp(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, INNER), nn.Linear(INNER, outputs)

    def forward(self, x):
        return self.fc2(nn.functional.gelu(self.fc1(x), approximate="tanh"))


class MoondreamOracle(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenizer = byte_tokenizer(["<|endoftext|>", *(f"<|reserved_{n}|>" for n in range(9))])
        both = {"num_hidden_layers": 2, "layer_norm_eps": 1e-5, "hidden_act": "gelu_pytorch_tanh"}
        both["attn_implementation"] = "eager"
        text = {"hidden_size": WIDTH, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": VOCAB}
        self.phi = PhiForCausalLM(PhiConfig(**text, **both))
        vision = {"hidden_size": VISION_WIDTH, "intermediate_size": 36, "num_attention_heads": 2}
        vision |= {"image_size": SIDE, "patch_size": PATCH, "vision_use_head": False}
        self.siglip = SiglipVisionModel(SiglipVisionConfig(**vision, **both))
        self.proj_mlp = Mlp(2 * VISION_WIDTH, WIDTH)
        self.region = region = nn.Module()
        region.coord_features, region.size_features = (nn.Parameter(torch.empty(s)) for s in [(1, 4), (2, 6)])
        region.coord_encoder, region.size_encoder = nn.Linear(8, WIDTH), nn.Linear(12, WIDTH)
        region.coord_decoder, region.size_decoder = Mlp(WIDTH, 1024), Mlp(WIDTH, 2048)
        self.eval().requires_grad_(False)
        generator = torch.Generator().manual_seed(0)
        for name, parameter in self.named_parameters():
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.25, generator=generator)
        self.phi.lm_head.bias[self.tokenizer.get_vocab_size() :] = -50  # ids that spell nothing
        self.phi.lm_head.bias[3] += 3  # the one id that an answer may not hold
        # So that some searches find nothing, some end by themselves, and some reach their limit.
        self.phi.lm_head.bias[5] += 1.5
        for encoder in (region.coord_encoder, region.size_encoder):
            encoder.bias += 2.5 * (self.phi.lm_head.weight[0] - self.phi.lm_head.weight[5])
        self.phi.model.final_layernorm.register_forward_pre_hook(self._keep_hidden)

    def _keep_hidden(self, _, inputs):
        self.hidden = inputs[0][0, -1]

    def write(self, folder):
        def add(name, *modules):
            for part in ("weight", "bias"):
                joined = torch.cat([getattr(module, part) for module in modules])
                tensors[f"model.{name}.{part}"] = joined.flatten(1) if joined.dim() == 4 else joined

        siglip, phi = getattr(self.siglip, "vision_model", self.siglip), self.phi.model
        tensors = self.region.state_dict(prefix="model.region.")
        tensors |= self.proj_mlp.state_dict(prefix="model.vision.proj_mlp.")
        tensors["model.vision.pos_emb"] = siglip.embeddings.position_embedding.weight[None]
        tensors["model.text.wte"] = phi.embed_tokens.weight
        add("vision.patch_emb", siglip.embeddings.patch_embedding)
        add("vision.post_ln", siglip.post_layernorm)
        add("text.post_ln", phi.final_layernorm)
        add("text.lm_head", self.phi.lm_head)
        for tower, layers in [("vision", siglip.encoder.layers), ("text", phi.layers)]:
            for number, layer in enumerate(layers):
                block, attention = f"{tower}.blocks.{number}", layer.self_attn
                add(f"{block}.attn.qkv", attention.q_proj, attention.k_proj, attention.v_proj)
                add(f"{block}.attn.proj", attention.dense if tower == "text" else attention.out_proj)
                tensors |= layer.mlp.state_dict(prefix=f"model.{block}.mlp.")
                for ours, theirs in [
                    ("ln", "input_layernorm"),
                    ("ln1", "layer_norm1"),
                    ("ln2", "layer_norm2"),
                ]:
                    if hasattr(layer, theirs):
                        add(f"{block}.{ours}", getattr(layer, theirs))
        save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"model_type": "moondream1", "config": CONFIG}))
        self.tokenizer.save(str(folder / "tokenizer.json"))
        return folder

    def see(self, pixels, rows=1, columns=1):
        """The picture's embeddings, from its overview and that grid of crops."""

        def features(image):
            normalised = (torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255 - 0.5) / 0.5
            return self.siglip(normalised).last_hidden_state[0].unflatten(0, (GRID, GRID))

        image, stride = Image.fromarray(pixels), (GRID - 2 * MARGIN) * PATCH
        size = [count * stride + 2 * MARGIN * PATCH for count in (columns, rows)]
        large, strips = image.resize(size, Image.Resampling.LANCZOS), []
        for i in range(rows):
            strip = []
            for j in range(columns):
                crop = features(large.crop((j * stride, i * stride, j * stride + SIDE, i * stride + SIDE)))
                crop = crop[MARGIN * (i > 0) : GRID - MARGIN * (i < rows - 1)]
                strip.append(crop[:, MARGIN * (j > 0) : GRID - MARGIN * (j < columns - 1)])
            strips.append(torch.cat(strip, 1))
        local = nn.functional.adaptive_avg_pool2d(torch.cat(strips).permute(2, 0, 1), GRID).permute(1, 2, 0)
        overview = features(image.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        return self.proj_mlp(torch.cat([overview, local], 2).flatten(0, 1))

    def _embed(self, ids):
        return self.phi.model.embed_tokens(torch.tensor(ids))

    def _logits(self, seen, inputs):
        start = [self._embed([0])] + ([] if seen is None else [seen])
        embeddings = torch.cat([*start, *inputs])
        visible = torch.ones(len(embeddings), len(embeddings)).tril()
        if seen is not None:
            visible[: 1 + len(seen), : 1 + len(seen)] = 1
        mask = visible.log()[None, None]
        output = self.phi(
            inputs_embeds=embeddings[None], attention_mask=mask, use_cache=False, logits_to_keep=1
        )
        return output.logits[0, -1].index_fill(0, torch.tensor(3), -math.inf)

    def question(self, text):
        return [1, 15381, 2, *self.tokenizer.encode(text).ids, 3, 3]

    def caption(self, length):
        return [1, 32708, 2, CAPTIONS[length], 3]

    def write_text(self, seen, prompt, max_tokens):
        output = []
        while len(output) < max_tokens and 0 not in output:
            output.append(int(self._logits(seen, [self._embed(prompt + output)]).argmax()))
        return tuple(output)

    def locate(self, seen, name, *, boxes, max_objects):
        def feed(encoder, features, values):
            angles = 2 * math.pi * torch.tensor([values]) @ features
            inputs.append(encoder(torch.cat([angles.cos(), angles.sin()], 1)))
            return self._logits(seen, inputs)

        task = [1, 7235, 476, 2] if boxes else [1, 2581, 2]
        inputs, found = [self._embed([*task, *self.tokenizer.encode(f" {name}").ids, 3])], []
        region, logits = self.region, self._logits(seen, inputs)
        while len(found) < max_objects and logits[5] > logits[0]:
            centre = []
            for _ in "xy":
                centre.append(int(region.coord_decoder(self.hidden).argmax()) / 1024)
                logits = feed(region.coord_encoder, region.coord_features, centre[-1:])
            if boxes:
                bins = region.size_decoder(self.hidden).view(2, 1024).argmax(1).tolist()
                size = [2 ** (10 * index / 1023 - 10) for index in bins]
                logits = feed(region.size_encoder, region.size_features, size)
                edges = [
                    middle + side * half / 2
                    for side in (-1, 1)
                    for middle, half in zip(centre, size, strict=True)
                ]
                found.append([min(max(edge, 0), 1) for edge in edges])
            else:
                found.append(centre)
        return found
