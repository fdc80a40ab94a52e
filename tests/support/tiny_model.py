"""A SmolVLM folder with random weights, small enough to make for each run."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig, PreTrainedTokenizerFast

TILE = 32
CONTEXT = 512
CONTROL = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]
CONTROL += [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
CORPUS = ["Yes", "No", "yes", "no", " Yes No yes no", "User: Is there a person in this image? Assistant:"]


def byte_tokenizer(control):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=control, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(CORPUS, trainer)
    return backend


def write_tiny_model(folder, model_type="idefics3", *, tied=False, shard_size="1GB", tile=TILE):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(CONTROL), chat_template=TEMPLATE)
    end = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 6}
    text = {"num_key_value_heads": 2, "vocab_size": len(tokenizer), "max_position_embeddings": CONTEXT}
    config = AutoConfig.for_model(
        model_type,
        text_config={"model_type": "llama", "pad_token_id": 0, **sizes, **text},
        vision_config={"image_size": tile, "patch_size": tile // 4, **sizes},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
        tie_word_embeddings=tied,
    )
    model = AutoModelForImageTextToText.from_config(config)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Large enough that pixels, positions and every layer change the answer.
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.2, generator=generator)
        model.lm_head.weight[end] *= 1.8  # so that some answers end by themselves
        model.lm_head.weight[config.image_token_id : len(CONTROL)] = 0
    model.generation_config = GenerationConfig(eos_token_id=end, pad_token_id=0)
    model.save_pretrained(folder, max_shard_size=shard_size)
    tokenizer.save_pretrained(folder)
    preprocessor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"longest_edge": 4 * tile}}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder
