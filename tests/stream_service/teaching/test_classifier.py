import numpy as np
import pytest

from engine import Result
from stream_service.teaching.classifier import FrameClassifier, ObjectClassifier

YES_NO = (False, True)


def output(cells, probability=None):
    features = cells.astype(np.float16)
    return Result(request="", branch=0, finish="stop", features=features, probability=probability)


class Scene:
    """Features of a fixed view, in which each state changes a few cells of its own."""

    def __init__(self, seed, width=48, noise=0.2):
        self._random, self._noise = np.random.default_rng(seed), noise
        self._states = self._random.normal(size=(4, 64, width))

    def showing(self, state):
        cells = self._states[3].copy()
        cells[8 * state : 8 * state + 8] = self._states[state, :8]
        return output(cells + self._random.normal(0, self._noise, cells.shape))


@pytest.mark.parametrize(("each", "width"), [(1, 48), (3, 48), (20, 1000)])
def test_new_frames_get_their_states_value(each, width):
    scene, values = Scene(each, width), ("open", "shut", "ajar")
    classifier = FrameClassifier([(scene.showing(n), value) for n, value in enumerate(values)] * each, values)
    for state, value in enumerate(values):
        shares, is_unfamiliar = classifier.predict(scene.showing(state))
        assert shares[value] > 0.8 and not is_unfamiliar
        assert sum(shares.values()) == pytest.approx(1)
    assert classifier.contradictions() == []


def test_another_view_is_unfamiliar_and_gets_nearly_even_odds():
    scene = Scene(0)
    classifier = FrameClassifier([(scene.showing(n % 2), bool(n % 2)) for n in range(6)], YES_NO)
    for features in (Scene(1).showing(1), output(scene.showing(1).features[:32]), output(np.zeros((64, 48)))):
        shares, is_unfamiliar = classifier.predict(features)
        assert is_unfamiliar and 0.4 <= shares[True] <= 0.6


def test_in_a_scene_that_always_varies_a_further_frame_is_familiar():
    scene = Scene(0, noise=1.0)
    classifier = FrameClassifier([(scene.showing(n % 2), bool(n % 2)) for n in range(6)], YES_NO)
    assert [classifier.predict(features)[1] for features in (scene.showing(0), Scene(1).showing(0))] == [
        False,
        True,
    ]


@pytest.mark.parametrize("seed", range(10))
def test_leaving_one_out_equals_fitting_without_it(seed):
    scene, random = Scene(seed, noise=0.5), np.random.default_rng(seed)
    labels = [False, False, True, True, *map(bool, random.integers(2, size=5))]
    examples = [(scene.showing(random.integers(3)), label) for label in labels]
    refitted = [
        (FrameClassifier(examples[:n] + examples[n + 1 :], YES_NO).predict(features)[0][True] > 0.5) == label
        for n, (features, label) in enumerate(examples)
    ]
    assert FrameClassifier(examples, YES_NO).left_out() == refitted


def test_a_wrongly_labelled_example_is_found():
    scene = Scene(0)
    examples = [
        (scene.showing(state), value) for state, value in [(0, False), (1, True), (1, True), (0, True)]
    ]
    classifier = FrameClassifier(examples, YES_NO)
    assert classifier.contradictions() == [(0, 3)]
    assert classifier.left_out() == [None, True, True, False]


def test_one_picture_with_both_values_gives_even_odds():
    scene = Scene(0)
    same = scene.showing(0)
    classifier = FrameClassifier([(same, False), (same, True)], YES_NO)
    assert classifier.contradictions() == [(0, 1)]
    assert classifier.predict(scene.showing(0))[0][True] == pytest.approx(0.5)


def test_objects_are_told_apart_at_any_place_and_shape_by_their_looks_or_by_the_models_answer():
    random = np.random.default_rng(0)
    person, helmet, van = random.normal(size=(3, 48))

    def crop(has_helmet, probability=0.5, cells=64):
        features = person + random.normal(0, 0.5, (cells, 48))
        features[random.choice(cells // 4, cells // 16, replace=False)] += 2 * helmet * has_helmet
        return output(features, probability)

    by_looks = ObjectClassifier([(crop(value), value) for value in YES_NO * 3], YES_NO)
    by_answer = ObjectClassifier([(crop(0, 0.99 if value else 0.7), value) for value in YES_NO * 3], YES_NO)
    for value in YES_NO:
        for classifier, new in [
            (by_looks, crop(value, cells=34)),
            (by_answer, crop(0, 0.99 if value else 0.7)),
        ]:
            shares, is_unfamiliar = classifier.predict(new)
            assert shares[value] > 0.5 and not is_unfamiliar
    assert by_looks.predict(output(np.tile(van, (64, 1)), 0.5))[1]
    assert by_looks.contradictions() == []
    same = crop(True)
    assert ObjectClassifier([(same, False), (same, True)], YES_NO).contradictions() == [(0, 1)]


def test_passers_by_in_new_places_are_familiar_if_the_examples_have_some():
    street = np.random.default_rng(0).normal(size=(64, 48))

    def with_people(*cells):
        return output(np.where(np.isin(np.arange(64), cells)[:, None], -street, street))

    classifier = FrameClassifier([(with_people(0, 1, 2), False), (with_people(8, 9, 10), True)], YES_NO)
    assert not classifier.predict(with_people(20, 21, 22))[1]
    assert classifier.predict(with_people(0, 1, 2, 20, 21, 22))[1]  # the first example, and something new
