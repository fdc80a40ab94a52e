import av
import numpy as np
import pytest
from PIL import Image, ImageColor

from stream_service.errors import InputError
from stream_service.overlays.drawing import ALARM, COLOURS, draw_results
from stream_service.overlays.recorder import Recorder
from stream_service.queries.spec import Query
from stream_service.sources.address import parse_source
from tests.support.hand_driven import frame
from tests.support.pictures import flat

QUERIES = [Query(id=kind, kind=kind, prompt="x") for kind in ("detect", "point", "ask")]
BOX = {"label": "cat", "x_min": 0.5, "y_min": 0.25, "x_max": 0.75, "y_max": 0.5}
LATEST = {
    "detect": {"value": [BOX]},
    "point": {"value": [{"label": "a\nb", "x": 0.2, "y": 0.6}]},
    "ask": {
        "kind": "ask",
        "prompt": "What?",
        "value": "word " * 200,
        "probability": None,
        "finish": "length",
    },
}


def check_drawn(pixels):
    def at(x, y):
        return pixels[int(y * len(pixels)), int(x * pixels.shape[1])].astype(int)

    assert all(at(x, y)[1] - at(x, y)[0] > 60 for x, y in [(0.501, 0.4), (0.747, 0.4), (0.6, 0.496)])  # green
    assert at(0.2, 0.6)[0] - at(0.2, 0.6)[2] > 100  # yellow
    assert all(abs(at(x, y) - 128).max() < 9 for x, y in [(0.6, 0.4), (0.3, 0.4), (0.8, 0.6), (0.5, 0.75)])
    assert at(0.999, 0.99).max() < 60 and pixels[-60:].max() > 200  # text on its dark band


@pytest.mark.parametrize("suffix", [".mp4", ".MKV", ".webm"])
def test_a_video_keeps_its_times_and_takes_odd_and_changing_sizes(tmp_path, suffix):
    recorder = Recorder(tmp_path / f"a:b{suffix}", parse_source("rtsp://camera.example/a"), QUERIES)
    for index, (pts, height) in enumerate([(5.0, 431), (5.1, 431), (5.5, 99), (5.5, 431)]):
        shot = frame(index, load=lambda height=height: flat(128, height, 767), pts=pts, can_wait=True)
        recorder.write(shot, LATEST if index else {})
    recorder.close(LATEST)
    with av.open(f"file:{tmp_path}/a:b{suffix}") as video:
        frames = [(f.time, f.to_ndarray(format="rgb24")) for f in video.decode(video=0)]
    assert [time for time, _ in frames] == pytest.approx([0, 0.1, 0.5, 0.501], abs=1e-3)
    assert abs(frames[0][1][2:-2, 2:-2].astype(int) - 128).max() < 9
    check_drawn(frames[1][1])


def test_a_picture_is_the_last_frame_under_the_last_answers(tmp_path):
    recorder = Recorder(tmp_path / "a.png", parse_source("rtsp://camera.example/a"), QUERIES)
    recorder.write(frame(0, load=lambda: flat(128, 432, 768)), {})
    recorder.close(LATEST)
    check_drawn(np.asarray(Image.open(tmp_path / "a.png")))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.txt", "end in one of .mp4"), ("no/a.mp4", "no folder"), ("link.mp4", "the source")],
)
def test_a_bad_place_is_refused_and_the_source_is_safe(tmp_path, name, cause):
    (tmp_path / "clip.mp4").write_text("video")
    (tmp_path / "link.mp4").symlink_to("clip.mp4")
    with pytest.raises(InputError, match=cause):
        Recorder(tmp_path / name, parse_source(str(tmp_path / "clip.mp4")), QUERIES)


def drawn(latest, kind):
    image = Image.fromarray(flat(128, 432, 768))
    draw_results(image, [Query(id=name, kind=kind, prompt="x") for name in latest], latest)
    return np.asarray(image)


def test_boxes_that_coincide_all_show_their_edges_and_their_labels():
    pixels = drawn({name: {"value": [BOX]} for name in "abc"}, "detect")
    alone = drawn({"a": {"value": [BOX]}}, "detect")
    for colour in map(ImageColor.getrgb, COLOURS[:3]):
        assert (pixels[:, 550] == colour).all(1).sum() >= 3  # its top or bottom edge
        assert (pixels[:, 397] == colour).all(1).sum() >= 12  # its label
    assert (pixels.max(2) < 60).sum() >= 2.5 * (alone.max(2) < 60).sum()  # the labels' letters


def test_the_point_that_is_judged_is_drawn():
    pixels = drawn({"a": {"value": [BOX | {"anchor": [0.625, 0.45]}]}}, "detect")
    assert pixels[194, 479].tolist() == list(ImageColor.getrgb(COLOURS[0]))


def text_drawn(text):
    return drawn({"a": LATEST["ask"] | {"prompt": None, "value": text, "finish": "stop"}}, "ask")


@pytest.mark.parametrize(
    ("one", "other"), [("кот", "дом"), ("γάτα", "ήλιο"), ("חתול", "שלום"), ("قطة", "بيت")]
)
def test_other_scripts_are_drawn_as_their_letters(one, other):
    """Letters that a font lacks all look the same. It needs DejaVu Sans or the like, as a browser brings."""
    assert (text_drawn(f"Yes {one}") != text_drawn(f"Yes {other}")).any()


def test_text_without_spaces_wraps_and_a_letter_in_no_font_is_logged(caplog):
    band = (text_drawn("w" * 90 + "\U0010fff0")[:, 0, 0] < 60).sum()
    assert band > 1.5 * (text_drawn("w")[:, 0, 0] < 60).sum()
    assert "install the Noto fonts" in caplog.text


@pytest.mark.parametrize(
    ("rule", "fields", "alerting", "are_red"),
    [
        ({"min_probability": 0.5}, [{"score": 0.9}, {"score": 0.2}], [], [True, False]),
        ({"min_count": 3}, [{}, {}], [], [False, False]),
        ({"equals": False, "min_count": 3}, [{}, {}], [], [False, False]),
        ({}, [{"id": 1}, {"id": 2}], [2], [False, True]),
    ],
)
def test_an_object_that_meets_a_rule_is_red(rule, fields, alerting, are_red):
    image = Image.fromarray(flat(128, 400, 400))
    boxes = [BOX | {"x_min": 0.1, "x_max": 0.3} | fields[0], BOX | fields[1]]
    query = Query(id="q", kind="detect", prompt="cat", alert=rule)
    draw_results(image, [query], {"q": {"value": boxes, "alerting": alerting}})
    expected = [ImageColor.getrgb(ALARM if is_red else COLOURS[0]) for is_red in are_red]
    assert [image.getpixel((x, 160)) for x in (39, 199)] == expected
