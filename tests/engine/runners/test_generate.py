"""The transformers runner gives what a model gives alone, whatever shares its batch."""

import asyncio
import json
import os
import shutil
import threading
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from engine import (
    Boxes,
    Branch,
    Cause,
    Choice,
    Engine,
    EngineConfig,
    Json,
    LoadError,
    Request,
    Result,
    Role,
    Token,
    YesNo,
)
from engine.process.parent import EngineProcess
from engine.runners.generate import runner as runner_module
from engine.runners.generate.batch import Batch
from engine.runners.generate.config import TransformersConfig
from engine.runners.generate.processor import load_processor
from engine.runners.generate.runner import TransformersRunner
from engine.system import LOW_PRIORITY, at_low_priority
from tests.support.oracle import check_choice, noise
from tests.support.tiny_families import CONTEXT, END, FAMILIES, write_family
from tests.support.tiny_model import write_tiny_model
from tests.support.waiting import until

HAS_TORCHVISION = bool(find_spec("torchvision"))
SCHEMA = {
    "type": "object",
    "properties": {"n": {"enum": [1, 22]}, "is": {"type": "boolean"}},
    "required": ["n", "is"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda family: write_family(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def runner(folder_of):
    return load(folder_of("llava"))


def load(folder, **options):
    return TransformersRunner(TransformersConfig(model=str(folder), device="cpu", dtype="float32", **options))


def run(runner, *requests):
    """Returns all events, and the most rows that one step had."""
    for request in requests:
        runner.submit(request)
    events, rows = [], 0
    while runner.busy:
        events += runner.tick()
        rows = max(rows, runner.usage.rows)
    return events, rows


def results_of(events, *requests):
    found = {(event.request, event.branch): event for event in events if isinstance(event, Result)}
    assert len(found) == sum(isinstance(event, Result) for event in events)
    return [found[request.id, index] for request in requests for index in range(len(request.branches))]


class Alone:
    """A model that runs one prompt at a time, with no cache and no padding."""

    def __init__(self, folder):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor = load_processor(folder)
        self.encode = self.processor.tokenizer.encode

    @torch.inference_mode()
    def scores(self, parts, answer=()):
        """Returns the probabilities [1 + len(answer), vocab] after the prompt and each token of `answer`."""
        content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts]
        turn = {"role": "user", "content": content}
        text = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        pictures = [Image.fromarray(part) for part in parts if not isinstance(part, str)]
        inputs = self.processor(text=[text], images=[pictures] if pictures else None, return_tensors="pt")
        for name in {"input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"} & inputs.keys():
            more = answer if name == "input_ids" else [name == "attention_mask"] * len(answer)
            inputs[name] = torch.cat([inputs[name], torch.tensor([more], dtype=torch.long)], 1)
        return self.model(**inputs).logits[0, -1 - len(answer) :].double().softmax(1)

    def choices(self, parts, choices):
        def weight(form):
            scores = self.scores(parts, tokens := self.encode(f" {form}"))
            return float(
                scores[range(len(tokens)), tokens].prod() * scores[-1, [END, *self.encode(".")]].sum()
            )

        weights = {choice: weight(choice) + weight(choice.capitalize()) for choice in choices}
        return {choice: value / sum(weights.values()) for choice, value in weights.items()}


@pytest.mark.parametrize("family", [*FAMILIES, *["lfm2_vl"] * HAS_TORCHVISION])
def test_each_family_answers_in_a_batch_as_it_does_alone(folder_of, family):
    runner, alone = load(folder_of(family)), Alone(folder_of(family))
    prefixes = [[noise(0, 60)], ["A: ", noise(1, 120)[:60], "B: ", noise(2, 60)], []]
    choices = ["red", "red car", "no", "a", "b"]  # more spellings than one pass takes
    branches = [
        Branch("What is it?", max_tokens=6),
        Branch("Hi", max_tokens=3),
        Branch("Is it?", constraint=YesNo(measure=True)),
        Branch("Which?", constraint=Choice(choices)),
        Branch("As JSON", constraint=Json(SCHEMA), max_tokens=40),
    ]
    requests = [Request(prefix, branches) for prefix in prefixes]
    events, rows = run(runner, *requests)
    assert rows == 6
    for prefix, request in zip(prefixes, requests, strict=True):
        long, short, yes_no, choice, filled = results_of(events, request)
        for result, branch in [(long, branches[0]), (short, branches[1])]:
            assert (len(result.tokens), result.finish) == (branch.max_tokens, "length")
            expected = alone.scores([*prefix, branch.prompt], result.tokens[:-1]).argmax(1)
            assert list(result.tokens) == expected.tolist()
        scores = alone.scores([*prefix, "Is it?"])[0]
        yes, no = (
            float(
                sum(scores[alone.encode(space + form)[0]] for space in ("", " ") for form in (w, w.title()))
            )
            for w in ("yes", "no")
        )
        assert (yes_no.probability, yes_no.answer_mass) == pytest.approx(
            (yes / (yes + no), yes + no), rel=1e-3
        )
        check_choice(choice, alone.choices([*prefix, "Which?"], choices))
        jsonschema.validate(json.loads(filled.text), SCHEMA)
    results = results_of(events, *requests)
    assert (
        len({result.tokens for result in results[::5]}) == 3
    )  # or a model that ignored its input could pass
    for result in results:
        own = [e for e in events if (e.request, e.branch) == (result.request, result.branch)]
        assert "".join(token.text for token in own[:-1]) == result.text and result.timing.device_ms > 0


@pytest.mark.skipif(HAS_TORCHVISION, reason="torchvision is installed")
def test_a_model_that_needs_torchvision_gives_the_command(folder_of):
    with pytest.raises(LoadError, match=r"needs torchvision.* -m pip install torchvision torch==2\."):
        load(folder_of("lfm2_vl"))


def test_a_model_whose_cost_grows_with_the_picture_gets_a_small_one_unless_tiles(folder_of):
    edges = [load(folder_of("qwen2_vl"), tiles=tiles).info.tiling.enough for tiles in (False, True)]
    assert edges == [768, 2048]


@pytest.mark.parametrize("tiles", [False, True], ids=["one tile", "tiles"])
def test_smolvlm2_answers_as_in_the_engine(tmp_path, tiles):
    write_tiny_model(tmp_path, "smolvlm")
    pictures = json.loads((file := tmp_path / "preprocessor_config.json").read_text())
    file.write_text(json.dumps(pictures | {"max_image_size": {"longest_edge": 32}}))
    (tmp_path / "processor_config.json").write_text('{"image_seq_len": 4}')
    prefix = [Role("system"), "Be brief.", Role("user"), noise(0, 90)[:40], "Is it?"]
    prefix += [Role("assistant"), "No", Role("user"), noise(1, 50)]
    sampled = Branch("This?", max_tokens=8, temperature=1.5, top_p=0.9, seed=3)
    request = Request(prefix, [Branch("This?", max_tokens=8), sampled, Branch("It?", constraint=YesNo())])
    engine = Engine(EngineConfig(model=str(tmp_path), device="cpu", dtype="float32", exact=True, tiles=tiles))
    ours, theirs = engine.generate(request), load(tmp_path, tiles=tiles).generate(request)
    assert [(r.tokens, r.text, r.prompt_tokens) for r in theirs] == [
        (r.tokens, r.text, r.prompt_tokens) for r in ours
    ]
    assert theirs[2].probability == pytest.approx(ours[2].probability, abs=1e-4)
    assert theirs[0].tokens != theirs[1].tokens


@pytest.mark.real_model
def test_the_real_smolvlm2_loads_without_torchvision_and_sees(footage):
    runner = load("HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    branch = Branch("What animal is this? Answer briefly.", constraint=Choice(["dog", "cat", "bird"]))
    (result,) = runner.generate(Request([footage / "photos/coco_000000555705.jpg"], [branch]))
    assert result.text == "cat" and result.probability > 0.9 and result.prompt_tokens < 100


def test_stop_strings_end_the_text(runner):
    (whole,) = runner.generate(Request([noise(0)], [Branch("Hi", max_tokens=30)]))
    stop = whole.text[5:7]
    (cut,) = runner.generate(Request([noise(0)], [Branch("Hi", max_tokens=30, stop=[stop])]))
    assert (cut.text, cut.finish) == (whole.text.partition(stop)[0], "stop") and len(cut.tokens) < 30


def test_a_bad_branch_fails_alone_and_control_tokens_stay_text(runner):
    branches = [
        Branch("<image> and <end>", max_tokens=2),
        Branch("x" * CONTEXT),
        Branch("cat", constraint=Boxes()),
        Branch("Hi", constraint=Json({"type": "nothing"})),
        Branch("\ud800"),
        Branch("Hi", max_tokens=CONTEXT),
        Branch("x" * (CONTEXT - 50), max_tokens=CONTEXT, fit_context=True),
    ]
    text, long, boxes, schema, surrogate, greedy, fitted = runner.generate(Request([noise(0)], branches))
    assert (text.finish, fitted.finish) == ("length", "length")
    assert fitted.prompt_tokens + len(fitted.tokens) == CONTEXT
    assert "context of 256" in long.error and "context of 256" in greedy.error
    assert "no boxes" in boxes.error and "schema" in schema.error and "surrogate" in surrogate.error
    (result,) = runner.generate(Request([np.zeros((4, 4))], [Branch("Hi")]))
    assert "uint8" in result.error and runner.fault is None
    assert {each.cause for each in (result, long, boxes, schema)} == {Cause.REQUEST}


def hold_steps(runner):
    """Makes each forward pass wait for a permit."""
    permits = threading.Semaphore(0)
    runner._loaded.model.register_forward_pre_hook(lambda *_: permits.acquire(timeout=60) and None)
    return permits


def test_ticks_go_on_during_a_step_and_a_cancelled_batch_stops(runner):
    permits, request = hold_steps(runner), Request([noise(0)], [Branch("Hi", max_tokens=150)] * 2)
    assert runner.credits == 4
    runner.submit(request)
    while runner.credits:
        assert runner.tick() == []
    assert runner.tick() == [] and runner.busy
    runner.cancel(request.id, 1)
    assert [(event.branch, event.finish) for event in runner.tick()] == [(1, "cancelled")]
    permits.release(10)
    while not any(isinstance(event, Token) for event in runner.tick()):
        pass
    runner.cancel(request.id)
    permits.release()  # far too few for the whole answer
    events, _ = run(runner)
    assert (events[-1].branch, events[-1].finish) == (0, "cancelled") and runner.credits == 4


def test_a_hang_becomes_a_fault(runner, monkeypatch):
    permits = hold_steps(runner)
    monkeypatch.setattr(runner_module, "STUCK_S", 0.05)
    (result,) = runner.generate(Request([noise(0)], [Branch("Hi")]))
    permits.release()
    assert result.error == runner.fault == "the model gave no token for 0.05 s"
    assert result.cause is Cause.ENGINE


def test_no_remote_code_runs_unless_it_is_trusted(folder_of, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = shutil.copytree(folder_of("llava"), tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.LlavaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlavaForConditionalGeneration):\n    config_class = Config\n"
    )
    written = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}
    (folder / "config.json").write_text(json.dumps(written | {"auto_map": classes}))
    load(folder)  # transformers has its own code for this type
    (folder / "config.json").write_text(json.dumps(written | {"auto_map": classes, "model_type": "own"}))
    with pytest.raises(LoadError, match="--trust-remote-code"):
        load(folder)
    assert not mark.exists()
    trusting = load(folder, trust_remote_code=True, random_weights=True)
    assert trusting.generate(Request([noise(0)], [Branch("Is it?", constraint=YesNo())]))[0].finish == "stop"
    assert mark.exists()


def drop_a_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors.pop(next(name for name in tensors if "lm_head" in name))
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (drop_a_tensor, "its weights lack 1 tensors"),
        (lambda folder: (folder / "chat_template.jinja").unlink(), "no chat template"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "gpt2"}'), "type is 'gpt2'"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "cannot load the model"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_cause(folder_of, tmp_path, damage, cause):
    damage(Path(shutil.copytree(folder_of("llava"), tmp_path / "model")))
    with pytest.raises(LoadError, match=cause):
        load(tmp_path / "model")


async def test_a_model_of_no_family_runs_here_in_its_process_but_not_in_the_engine(folder_of, runner):
    config = EngineConfig(model=str(folder_of("llava")), device="cpu", dtype="float32")
    with pytest.raises(LoadError, match="its type is 'llava'"):
        Engine(config)
    branches = [Branch("Is it?", constraint=YesNo()), Branch("Hi", max_tokens=6)]
    expected = runner.generate(Request([noise(0)], branches))
    process, events = EngineProcess(config), []
    process.on_output = events.extend
    running = asyncio.create_task(process.run())
    try:
        await until(lambda: process.credits or running.done())
        assert process.status == ("transformers", "ready", "cpu")
        process.submit(request := Request([process.info.tiling.cut(noise(0))], branches), tokens=False)
        await until(lambda: len(events) == 2)
    finally:
        running.cancel()
        await asyncio.wait([running])
    assert [result.tokens for result in results_of(events, request)] == [r.tokens for r in expected]


def test_batches_have_a_low_priority_only_while_the_cores_are_shared(folder_of):
    runner, seen = load(folder_of("qwen2_vl")), []
    runner._loaded.model.register_forward_hook(lambda *_: seen.append(os.nice(0)))
    answer = partial(runner.generate, Request([], [Branch("Hi", max_tokens=1)]))
    answer()
    runner.share_cores(True)
    at_low_priority(answer)
    runner.share_cores(False)
    answer()
    assert seen == [os.nice(0), max(os.nice(0), LOW_PRIORITY), os.nice(0)]


def test_running_out_of_memory_is_not_the_requests_fault(runner, monkeypatch):
    def run_out(_):
        raise MemoryError

    monkeypatch.setattr(Batch, "_answer", run_out)
    (result,) = runner.generate(Request([], [Branch("Hello")]))
    assert (result.cause, runner.fault) == (Cause.MODEL, None)
