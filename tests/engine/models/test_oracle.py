"""In float32 and exact, greedy output is transformers', token for token."""

from functools import cache, lru_cache

import numpy as np
import pytest
from PIL import Image
from transformers import AutoProcessor, Idefics3Processor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from engine import Branch, Choice, Engine, EngineConfig, Request, Result, Role, YesNo
from engine.config import DEFAULT_MODEL
from tests.support.oracle import Oracle, check_choice, noise
from tests.support.tiny_model import write_tiny_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PROMPTS = ["Describe this image.", "Is there a person in this image?", "Is there a café? 猫"]


def exact_engine(model, device="cpu", **options):
    return Engine(EngineConfig(model=str(model), device=device, dtype="float32", exact=True, **options))


def answers(engine, requests):
    results = {(e.request, e.branch): e.tokens for e in engine.stream(*requests) if isinstance(e, Result)}
    return [results[request.id, index] for request in requests for index in range(len(request.branches))]


def check_every_way(engine, prefixes, branches, expected):
    """`expected` is by prefix, then by branch."""
    one_a_frame = [Request(prefix, [branch]) for prefix in prefixes for branch in branches]
    several_a_frame = [Request(prefix, branches) for prefix in prefixes]
    for requests in (one_a_frame, several_a_frame):
        assert [tokens for request in requests for tokens in answers(engine, [request])] == expected
        assert answers(engine, requests) == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pipeline", [True, False], ids=["pipelined", "blocking"])
@pytest.mark.parametrize(
    "variant",
    [{}, {"model_type": "smolvlm", "shard_size": "100KB"}, {"tied": True}],
    ids=["smolvlm", "smolvlm2 in shards", "tied"],
)
def test_tiny_models(tmp_path, variant, pipeline, device):
    oracle = Oracle(write_tiny_model(tmp_path, **variant))
    prefixes = [[noise(0)], [noise(1)], [], ["First: ", noise(2), "Second: ", noise(3)]]
    expected = [oracle.generate(oracle.inputs(prefix, text), 12) for prefix in prefixes for text in PROMPTS]
    assert len(set(expected)) > 6  # or a model that ignored its input could pass
    engine = exact_engine(tmp_path, device, pipeline=pipeline, target_ms=1e4)
    check_every_way(engine, prefixes, [Branch(text, max_tokens=12) for text in PROMPTS], expected)


def test_yes_no_has_transformers_probability(tiny_model):
    oracle = Oracle(tiny_model)
    results = exact_engine(tiny_model).generate(
        Request([noise(0)], [Branch(text, constraint=YesNo()) for text in PROMPTS])
    )
    expected = [oracle.probability_of_yes(oracle.inputs([noise(0)], text)) for text in PROMPTS]
    assert [result.probability for result in results] == pytest.approx(expected, abs=1e-4)
    assert all(result.text.lower() in ("yes", "no") and result.finish == "stop" for result in results)


def processed(processor, turns, *, tiles):
    """turns: (role, parts)"""
    messages = [
        {
            "role": role,
            "content": [{"type": "text" if isinstance(p, str) else "image", "text": p} for p in parts],
        }
        for role, parts in turns
    ]
    images = [Image.fromarray(part) for _, parts in turns for part in parts if not isinstance(part, str)]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor(text=text, images=images or None, do_image_splitting=tiles, return_tensors="pt")


def as_request(turns):
    return Request([p for role, parts in turns for p in (Role(role), *parts)], [Branch("", max_tokens=12)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tiles", [False, True], ids=["one tile", "tiles"])
def test_conversations_with_several_pictures(tiny_model, tiles, device):
    oracle, (wide, tall, square) = Oracle(tiny_model), (noise(0, 90)[:40], noise(1, 70)[:, :50], noise(2, 33))
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    pictures = Idefics3ImageProcessorPil(**sizes, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    processor = Idefics3Processor(pictures, oracle.tokenizer, 4, oracle.tokenizer.chat_template)
    conversations = [
        [("user", [wide, "What is it?"])],
        [("user", ["A: ", wide, "B: ", tall, "C: ", square, "Which?"])],
        [("user", ["A: ", tall, "B: ", wide, "C: ", square, "Which?"])],
        [
            ("system", ["Be brief."]),
            ("user", [tall, "Is it?"]),
            ("assistant", ["No"]),
            ("user", [wide, "This?"]),
        ],
    ]
    expected = [oracle.generate(processed(processor, turns, tiles=tiles), 12) for turns in conversations]
    assert len(set(expected)) == len(expected)
    assert (
        answers(exact_engine(tiny_model, device, tiles=tiles), [*map(as_request, conversations)]) == expected
    )


@cache
def real_oracle():
    return Oracle(DEFAULT_MODEL)


@lru_cache(maxsize=1)  # packing its weights takes as long as several frames
def real_engine(device, *, pipeline, tiles):
    return exact_engine(DEFAULT_MODEL, device, pipeline=pipeline, tiles=tiles, target_ms=1e5)


@pytest.fixture(scope="module", autouse=True)
def free_the_real_models():
    yield
    real_oracle.cache_clear()
    real_engine.cache_clear()


@pytest.mark.real_model
def test_smolvlm_with_tiles_and_with_several_pictures(footage):
    sign, cats = (np.asarray(Image.open(footage / f"photos/coco_000000{n}.jpg")) for n in (226111, 555705))
    oracle, processor = real_oracle(), AutoProcessor.from_pretrained(DEFAULT_MODEL)
    strip = [("user", [sign[100:210], "What does it say?"])]  # four tiles and the overview
    two = [("system", ["Be brief."]), ("user", ["First:", sign, "Second:", cats, "What is in the second?"])]
    for turns, tiles in [(strip, True), (two, False)]:
        expected = oracle.generate(processed(processor, turns, tiles=tiles), 12)
        assert answers(real_engine("cpu", pipeline=True, tiles=tiles), [as_request(turns)]) == [expected]


@pytest.mark.real_model
def test_the_real_model_tells_choices_that_begin_alike_apart(footage):
    tile = np.array(Image.open(footage / "photos/coco_000000122745.jpg").resize((512, 512)))
    prompt, choices = "What is this? Answer briefly.", ["stop", "stop sign", "stop watch", "street"]
    engine = real_engine("cpu", pipeline=True, tiles=False)
    (result,) = engine.generate(Request([tile], [Branch(prompt, constraint=Choice(choices))]))
    oracle = real_oracle()
    check_choice(result, oracle.choice_probabilities(oracle.inputs([tile], prompt), choices))
    shares = result.probabilities
    assert min(shares["stop"], shares["stop sign"]) > 10 * max(shares["stop watch"], shares["street"])


@cache
def smolvlm_answers(photos, prompts):
    oracle, processor = real_oracle(), AutoProcessor.from_pretrained(DEFAULT_MODEL)
    turns = [
        [("user", [np.asarray(Image.open(photo).convert("RGB")), p])] for photo in photos for p in prompts
    ]
    return [oracle.generate(processed(processor, turn, tiles=False), 12) for turn in turns]


@pytest.mark.real_model
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pipeline", [True, False], ids=["pipelined", "blocking"])
def test_smolvlm_from_whole_photos(footage, pipeline, device):
    photos, prompts = tuple(sorted(footage.glob("photos/*.jpg"))[:2]), tuple(PROMPTS[:2])
    engine = real_engine(device, pipeline=pipeline, tiles=False)
    prefixes = [[np.asarray(Image.open(photo).convert("RGB"))] for photo in photos]
    branches, expected = [Branch(p, max_tokens=12) for p in prompts], smolvlm_answers(photos, prompts)
    assert answers(engine, [Request(prefixes[0], branches[:1])]) == expected[:1]
    assert answers(engine, [Request(prefix, branches) for prefix in prefixes]) == expected


@pytest.mark.real_model
def test_smolvlm2(footage):
    model = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    tile = np.array(Image.open(min(footage.glob("photos/*.jpg"))).convert("RGB").resize((512, 512)))
    ours = answers(exact_engine(model), [Request([tile], [Branch(PROMPTS[0], max_tokens=12)])])
    oracle = Oracle(model)
    assert ours == [oracle.generate(oracle.inputs([tile], PROMPTS[0]), 12)]
