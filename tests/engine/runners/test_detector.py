import json
from dataclasses import replace
from functools import cache
from itertools import islice

import av
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForObjectDetection, AutoModelForZeroShotObjectDetection, AutoProcessor

from engine import Boxes, Branch, Detector, DetectorConfig, LoadError, Picture, Points, Request
from tests.support.oracle import noise
from tests.support.tiny_detectors import write_yolos

PICTURE = noise(0, 60)[:40]


def find(detector, pixels, *names, kind=Boxes, **options):
    return detector.generate(Request([pixels], [Branch(name, constraint=kind(**options)) for name in names]))


@pytest.fixture(scope="module")
def detector(tiny_detector):
    return Detector(DetectorConfig(model=tiny_detector, device="cpu"))


def test_a_path_and_a_pillow_image_are_pictures(detector, tmp_path):
    (image := Image.fromarray(PICTURE)).save(file := tmp_path / "photo.png")
    array, *same = (find(detector, picture, "cat")[0].boxes for picture in (PICTURE, image, file))
    assert array and same == [array] * 2
    errors = [result.error for result in find(detector, tmp_path / "gone.png", "cat", "dog")]
    assert len(errors) == 2 and all("gone.png' cannot be read" in error for error in errors)


def test_a_names_boxes_do_not_depend_on_the_other_names(detector):
    cat, dog = find(detector, PICTURE, "cat", "dog")
    for together, typed in [(cat, " A  Cat"), (dog, "dog")]:
        np.testing.assert_allclose(find(detector, PICTURE, typed)[0].boxes, together.boxes, atol=1e-5)
    assert cat.boxes and dog.boxes and cat.boxes != dog.boxes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", ["zero-shot", "fixed classes"])
def test_in_16_bits_boxes_and_scores_stay_precise(tiny_detector, tmp_path, kind, dtype, device):
    model = tiny_detector if kind == "zero-shot" else str(write_yolos(tmp_path))
    wide, narrow = (
        np.array(
            find(Detector(DetectorConfig(model=model, **options)), PICTURE, "person", min_score=0.01)[0].boxes
        )
        for options in ({"device": "cpu"}, {"device": device, "dtype": dtype})
    )
    assert 0 < np.abs(narrow - wide[0]).max(1).min() < 0.02
    scores = torch.tensor(narrow[:, 4])
    assert (scores.to(getattr(torch, dtype)) != scores).any()  # finer than 16 bits hold


def test_boxes_under_a_share_of_the_best_are_weak_unless_exact(detector, tiny_detector):
    (everything,) = find(detector, PICTURE, "cat", min_score=0.01)
    best, second, third = (box.score for box in everything.boxes[:3])
    options = {"min_score": 0.02, "min_share": (second + third) / 2 / best}
    (plain,), (with_weak,) = (find(detector, PICTURE, "cat", **options, weak=weak) for weak in (False, True))
    assert plain.boxes == with_weak.boxes == everything.boxes[:2] and plain.weak_boxes == ()
    assert with_weak.weak_boxes == everything.boxes[2:]
    exact = Detector(DetectorConfig(model=tiny_detector, device="cpu", exact=True))
    assert len(find(exact, PICTURE, "cat", **options)[0].boxes) > 2


def test_rounding_lowers_only_the_default_threshold(detector, monkeypatch):
    just_over = 1.02 * find(detector, PICTURE, "cat", min_score=0.01)[0].boxes[0].score

    def is_found(shortcuts, **options):
        monkeypatch.setattr(
            detector, "info", replace(detector.info, min_score=just_over, shortcuts=shortcuts)
        )
        return bool(find(detector, PICTURE, "cat", **options)[0].boxes)

    rounded = ("int8_encoder",)
    assert is_found(rounded) and is_found(rounded, min_share=0.4)
    assert not is_found(())
    assert not is_found(rounded, min_share=0.4, min_score=just_over)


@pytest.mark.parametrize("exact", [False, True])
def test_boxes_and_scores_are_those_of_transformers_own_pass(tiny_detector, exact):
    picture = PICTURE if exact else noise(0, 32)  # only `exact` resizes as transformers does
    model = AutoModelForZeroShotObjectDetection.from_pretrained(tiny_detector)
    processor = AutoProcessor.from_pretrained(tiny_detector)
    outputs = model(**processor(images=picture, text=[["a cat"]], return_tensors="pt"))
    (theirs,) = processor.post_process_grounded_object_detection(outputs, threshold=0)
    best = theirs["scores"].argmax()
    expected = [*theirs["boxes"][best].clamp(0, 1).tolist(), theirs["scores"][best].item()]
    detector = Detector(DetectorConfig(model=tiny_detector, device="cpu", exact=exact))
    for _ in range(2):  # the second time, the name's embedding is kept
        assert find(detector, picture, "cat")[0].boxes[0] == pytest.approx(expected, abs=1e-5)


def scene_with_a_spot(level):
    scene = noise(0, 32).copy()
    scene[:2, :2] = level
    return scene


def test_a_stream_costs_its_changed_patches_and_nothing_at_rest(detector):
    def shown(pixels, stream, name="cat"):
        (result,) = find(detector, Picture(pixels, stream=stream), name)
        return result

    first, again = shown(scene_with_a_spot(0), "a"), shown(scene_with_a_spot(0), "a")
    assert (first.reuse.patches_encoded, again.reuse.patches_encoded, again.timing.device_ms) == (16, 0, 0)
    assert again.boxes == first.boxes == find(detector, scene_with_a_spot(0), "cat")[0].boxes
    assert shown(noise(1, 32), "b").boxes == find(detector, noise(1, 32), "cat")[0].boxes
    assert (
        shown(scene_with_a_spot(0), "a", "dog").boxes == find(detector, scene_with_a_spot(0), "dog")[0].boxes
    )

    changed, *resting = (shown(scene_with_a_spot(255), "a") for _ in range(40))
    assert 0 < changed.reuse.patches_encoded < 16 and changed.boxes != first.boxes
    assert resting[-1].reuse.patches_encoded == 0
    assert resting[-1].boxes == find(detector, scene_with_a_spot(255), "cat")[0].boxes
    detector.forget("a")
    assert shown(scene_with_a_spot(255), "a").reuse.patches_encoded == 16


@pytest.mark.parametrize("options", [{"exact": True}, {"reused_tiles": 0}], ids=str)
def test_reuse_is_a_shortcut(tiny_detector, options):
    detector = Detector(DetectorConfig(model=tiny_detector, device="cpu", **options))
    results = [find(detector, Picture(PICTURE, stream="a"), "cat")[0] for _ in range(2)]
    assert "patch_reuse" not in detector.info.shortcuts and results[1].timing.device_ms > 0


@pytest.mark.parametrize("shape", [(40, 143), (143, 40), (20, 200), (1, 1500), (1500, 1)], ids=str)
def test_every_detector_takes_any_shape_cut_or_not(detector, tiny_detector, tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    others = [{"model": tiny_detector, "exact": True}, {"model": str(write_yolos(tmp_path))}]
    for each in [detector, *(Detector(DetectorConfig(device="cpu", **other)) for other in others)]:
        whole, cut = (
            find(each, picture, "person", min_score=0.01)[0]
            for picture in (pixels, each.info.tiling.cut(pixels))
        )
        assert whole.error is None and whole.boxes == cut.boxes


def test_a_long_picture_is_reused_too(detector):
    scene = noise(0, 32)[:8]
    changed = scene.copy()
    changed[:2, :2] = 255
    results = [find(detector, Picture(each, stream="long"), "cat")[0] for each in (scene, scene, changed)]
    first, again, after = (result.reuse.patches_encoded for result in results)
    assert (first, again) == (16, 0) and 0 < after < 16


def test_points_are_centres_and_limits_keep_the_best(detector):
    (boxes,), (points,) = (find(detector, PICTURE, "cat", kind=kind) for kind in (Boxes, Points))
    assert points.points == tuple(((b.x_min + b.x_max) / 2, (b.y_min + b.y_max) / 2) for b in boxes.boxes)
    scores = [box.score for box in boxes.boxes]
    assert scores == sorted(scores, reverse=True) and len(scores) > 2
    (two,), (best,) = (
        find(detector, PICTURE, "cat", max_objects=2),
        find(detector, PICTURE, "cat", min_score=sum(scores[:2]) / 2),
    )
    assert (two.boxes, two.finish) == (boxes.boxes[:2], "length")
    np.testing.assert_allclose(best.boxes, boxes.boxes[:1], atol=1e-6)


def test_bad_branches_fail_alone_and_a_cancelled_one_does_not_run(detector):
    branches = [Branch(name, constraint=Boxes()) for name in ("cat", "word " * 20, "\ud800", "dog")]
    detector.submit(Request([PICTURE], [*branches, Branch("Why?")], id="r"))
    detector.cancel("r", 3)
    results = sorted(detector.tick(), key=lambda result: result.branch)
    assert [result.finish for result in results] == ["stop", "error", "error", "cancelled", "error"]
    assert "use a few words" in results[1].error and not detector.busy


def test_a_model_of_fixed_classes_gives_its_own_boxes_and_lists_its_names(tmp_path):
    detector = Detector(DetectorConfig(model=str(write_yolos(tmp_path)), device="cpu"))
    processor, model = (
        auto.from_pretrained(tmp_path) for auto in (AutoProcessor, AutoModelForObjectDetection)
    )
    with torch.inference_mode():
        outputs = model(**processor(images=Image.fromarray(PICTURE), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0.01)
    person, sign, cat = find(detector, PICTURE, "People", "stop_sign", "cat", min_score=0.01)
    assert person.boxes or sign.boxes
    for label, result in [(1, person), (2, sign)]:
        expected = theirs["boxes"][theirs["labels"] == label].clamp(0, 1).tolist()
        np.testing.assert_allclose(sorted(box[:4] for box in result.boxes), sorted(expected), atol=1e-5)
    assert "owlvit-base-patch32 takes any name, and this one takes: person, stop sign" in cat.error


def test_what_is_no_detector_is_refused(tiny_model, tmp_path):
    config = json.loads((write_yolos(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    for model, cause in [(tiny_model, "finds no objects"), (tmp_path, "the tensor vit."), ("./none", "none")]:
        with pytest.raises(LoadError, match=f"cannot load the detector .*: .*{cause}"):
            Detector(DetectorConfig(model=str(model), device="cpu"))


REAL = {"OWL-ViT": {}, "exact OWL-ViT": {"exact": True}, "DETR": {"model": "facebook/detr-resnet-50"}}
OWLS = ["OWL-ViT", "exact OWL-ViT"]


@pytest.fixture(scope="module")
def real(footage):
    """Returns a real detector by its name in `REAL`. Each is loaded once."""
    load = cache(lambda name: Detector(DetectorConfig(**REAL[name])))
    yield load
    load.cache_clear()


@cache
def frame_of(clip, number):
    with av.open(clip) as video:
        return next(islice(video.decode(video=0), number, None)).to_ndarray(format="rgb24")


def photo_of(footage, number):
    return np.asarray(Image.open(footage / f"photos/coco_{number:012}.jpg"))


def fills_the_picture(box):
    return (box.x_max - box.x_min) * (box.y_max - box.y_min) > 0.8


def as_served(detector, pixels, name, **options):
    """The result for a picture that is cut first, as a stream's or a call's is."""
    return find(detector, detector.info.tiling.cut(pixels), name, **options)[0]


@pytest.mark.real_model
@pytest.mark.parametrize("model", ["OWL-ViT", "DETR"])
def test_real_detectors_find_the_three_people(footage, real, model):
    people, cats = find(real(model), photo_of(footage, 252219), "person", "cat", kind=Points)
    np.testing.assert_allclose(sorted(people.points), [(0.11, 0.65), (0.56, 0.62), (0.89, 0.65)], atol=0.06)
    assert cats.points == ()


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("model", "across", "down"),
    [("OWL-ViT", 2, 1), ("exact OWL-ViT", 2, 1), ("OWL-ViT", 8, 1), ("OWL-ViT", 1, 10), ("DETR", 16, 1)],
)
def test_the_visitor_is_found_in_a_picture_of_any_shape(footage, real, model, across, down):
    """Her room is the first of several, and the others are empty."""
    clip = footage / "clips/one-by-one-person-detection.mp4"
    rooms = [frame_of(clip, 100), *[frame_of(clip, 200)[:, ::-1]] * (across * down - 1)]
    (box,) = as_served(real(model), np.concatenate(rooms, int(across > 1)), "person", min_share=0.4).boxes
    np.testing.assert_allclose(np.multiply(box[:4], [across, down] * 2), (0.5, 0.03, 0.67, 0.91), atol=0.08)


@pytest.mark.real_model
def test_the_people_in_a_narrow_crop_of_a_street_are_pointed_at(footage, real):
    street = frame_of(footage / "crossing/crossing.avi", 300)[140:290]
    points = as_served(real("OWL-ViT"), street, "person", kind=Points, min_share=0.4).points
    np.testing.assert_allclose(sorted(x for x, _ in points), [0.26, 0.33, 0.4, 0.43, 0.78, 0.82], atol=0.02)


@pytest.mark.real_model
@pytest.mark.parametrize("model", OWLS)
def test_a_scene_without_the_object_gets_no_box_for_its_whole(footage, real, model):
    wall = frame_of(footage / "crossing/crossing.avi", 300)[:110, 300:500]
    for scene, name in [(photo_of(footage, 397133), "refrigerator"), (wall, "door")]:
        result = as_served(real(model), scene, name, weak=True)  # a weak box would keep a track going
        assert not any(map(fills_the_picture, result.boxes + result.weak_boxes))


@pytest.mark.real_model
def test_someone_who_fills_the_picture_is_found(footage, real):
    webcam = frame_of(footage / "clips/thanks.mkv", 30)
    for crop in (webcam[20:240, 200:440], webcam[30:, 230:430]):
        (box,) = as_served(real("OWL-ViT"), crop, "person").boxes
        assert fills_the_picture(box)


@pytest.mark.real_model
def test_each_of_the_six_visitors_is_boxed_and_the_empty_room_is_not(footage, real):
    detector, visits, empty = real("OWL-ViT"), (10, 30, 60, 80, 100, 130), (20, 90)
    with av.open(footage / "clips/one-by-one-person-detection.mp4") as clip:
        chosen = (frame for frame in clip.decode(video=0) if round(frame.time, 2) in visits + empty)
        boxes = {
            round(f.time): find(detector, f.to_ndarray(format="rgb24"), "person")[0].boxes for f in chosen
        }
    assert [boxes[second] for second in empty] == [(), ()]
    for (box,) in (boxes[second] for second in visits):
        assert 0.4 < box.x_min < 0.6 < box.x_max < 0.8 and box.y_max - box.y_min > 0.7
