import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from engine import Branch, Engine, EngineConfig, Picture, Request, Result, Token, YesNo
from tests.support.oracle import noise
from tests.support.tiny_model import CONTEXT


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32"))


def test_tokens_join_to_the_result(engine):
    *tokens, result = engine.stream(
        Request([noise(0, side=50)], [Branch("Hello", max_tokens=20, ignore_eos=True)])
    )
    assert len(tokens) > 1 and all(isinstance(token, Token) for token in tokens)
    assert "".join(token.text for token in tokens) == result.text
    assert result.timing.prefill_ms > 0 and result.timing.decode_ms > 0


def test_a_seed_gives_the_same_answer_in_any_batch(engine):
    branches = [Branch("Hello", temperature=1.5, top_p=0.95, seed=seed) for seed in (1, 2, 1)]
    together = [result.tokens for result in engine.generate(Request([noise(0)], branches))]
    assert together[0] == together[2] != together[1]
    assert engine.generate(Request([noise(0)], branches[1:2]))[0].tokens == together[1]


def test_a_stop_string_ends_the_text_and_a_near_miss_loses_none(engine):
    def answer(*stop):
        *tokens, result = engine.stream(Request([noise(0)], [Branch("Hello", max_tokens=20, stop=stop)]))
        assert "".join(token.text for token in tokens) == result.text
        return result.text, result.finish

    whole, finish = answer()
    assert answer(whole[4:7]) == (whole[: whole.index(whole[4:7])], "stop")
    assert answer(whole[-2:] + "never") == (whole, finish)


def test_fit_context_runs_to_the_end_of_the_context(engine):
    branch = Branch("Hello " * 70, max_tokens=9999, fit_context=True, ignore_eos=True)
    (result,) = engine.generate(Request([], [branch]))
    assert (result.prompt_tokens + len(result.tokens), result.finish) == (CONTEXT + 1, "length")


@pytest.mark.parametrize(
    ("draft", "right", "steps"), [(True, 9, 1), (True, 6, 3), (True, 0, 9), (False, 9, 9)]
)
def test_a_draft_saves_a_step_for_each_right_token(tiny_model, draft, right, steps):
    engine = Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32", draft=draft))
    branch = Branch("Hello", max_tokens=9, ignore_eos=True)
    (plain,) = engine.generate(Request([noise(0)], [branch]))
    guess = [token + (index >= right) for index, token in enumerate(plain.tokens)]
    with patch.object(engine._pipeline.runner, "launch", wraps=engine._pipeline.runner.launch) as launch:
        (result,) = engine.generate(Request([noise(0)], [replace(branch, draft=guess)]))
    assert (result.tokens, result.text, launch.call_count) == (plain.tokens, plain.text, steps)
    assert (result.reuse.drafted, result.reuse.accepted) == (8 * draft, min(right, 8) * draft)


def test_a_path_and_a_pillow_image_are_pictures_and_a_string_is_text(engine, tmp_path):
    (image := Image.fromarray(noise(0))).save(file := tmp_path / "photo.png")
    array, *same, text = (
        engine.generate(Request([part], [Branch("Hi", max_tokens=4)]))[0]
        for part in (noise(0), image, file, str(file))
    )
    assert [(result.tokens, result.reuse) for result in same] == [(array.tokens, array.reuse)] * 2
    assert array.reuse.patches and not text.reuse.patches


def test_a_measured_yes_no_has_the_mass_that_sampling_would_give_both_words(engine):
    def ask(constraint, stream=None):
        return engine.generate(
            Request([Picture(noise(0), stream=stream)], [Branch("Hi", constraint=constraint)])
        )[0]

    model = engine._loaded.model
    with patch.object(model, "logits", wraps=model.logits) as logits:
        plain, measured = ask(YesNo()), ask(YesNo(measure=True))
    assert [call.kwargs.get("short", False) for call in logits.call_args_list] == [True, False]
    unconstrained = model.logits(*logits.call_args.args).softmax(1)[0]
    assert measured.answer_mass == pytest.approx(float(unconstrained[list(model.shortlist)].sum()), rel=1e-4)
    assert plain.answer_mass is None and measured.probability == pytest.approx(plain.probability, abs=1e-5)
    # A measured answer stands for a plain one on an unchanged scene, but not the other way round.
    assert ask(YesNo(measure=True), "a").timing.device_ms and not ask(YesNo(), "a").timing.device_ms
    assert ask(YesNo(), "b").answer_mass is None and ask(YesNo(measure=True), "b").answer_mass


def test_leaving_a_stream_early_cancels_it(engine):
    events = engine.stream(Request([noise(0)], [Branch("Hello", max_tokens=400, ignore_eos=True)]))
    next(events)
    events.close()
    assert engine.tick() == [] and not engine.busy


def test_cancelling_one_branch(engine):
    engine.submit(Request([noise(0)], [Branch("Hello", max_tokens=4, ignore_eos=True)] * 2, id="r"))
    with pytest.raises(ValueError, match="still running"):
        engine.submit(Request([], [Branch("Again")], id="r"))
    engine.cancel("r", 1)
    events = [event for _ in range(6) for event in engine.tick()]
    assert [(e.branch, e.finish) for e in events if isinstance(e, Result)] == [
        (1, "cancelled"),
        (0, "length"),
    ]


@pytest.mark.parametrize(
    ("prefix", "branch", "cause"),
    [
        ([np.zeros((4, 4), np.uint8)], Branch("Hi"), "uint8 [height, width, 3]"),
        ([np.zeros((4, 4, 3))], Branch("Hi"), "float64"),
        ([np.zeros((0, 4, 3), np.uint8)], Branch("Hi"), "[0, 4, 3]"),
        ([b"jpeg"], Branch("Hi"), "NumPy array"),
        ([Path("no/such.jpg")], Branch("Hi"), "'no/such.jpg' cannot be read: No such file"),
        ([], Branch("\ud800"), "surrogates"),
        ([], Branch("Hi", draft=[10**6]), "tokens of this model"),
        ([], Branch("Hi", max_tokens=CONTEXT), f"the model holds {CONTEXT}"),
    ],
)
def test_bad_input_fails_alone(engine, prefix, branch, cause):
    good, bad = Request([noise(0)], [Branch("Hi")]), Request(prefix, [branch])
    results = {event.request: event for event in engine.stream(good, bad) if isinstance(event, Result)}
    assert cause in results[bad.id].error
    assert results[good.id].tokens == engine.generate(good)[0].tokens != ()


@pytest.mark.parametrize("wrong", [{"max_tokens": 0}, {"temperature": float("nan")}, {"top_p": 0}])
def test_a_branch_refuses_wrong_numbers(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Branch("Hi", **wrong)


def test_the_serving_process_imports_no_torch():
    modules = "engine, stream_service.cli.main, stream_service.cli.serve, stream_service.cli.watch"
    code = f"import sys, {modules}; print({{'torch', 'transformers'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
