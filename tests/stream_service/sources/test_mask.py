"""Painting a mask, and reading one as users write it."""

import random

import numpy as np
import pytest

from engine.models.smolvlm.tiling import SmolTiling
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.geometry import is_inside
from stream_service.queries.stream_spec import parse_stream
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.framing import framed
from stream_service.sources.images import encoded_image
from stream_service.sources.mask import painted, turned
from stream_service.sources.motion import MotionMeter
from stream_service.sources.signature import SignatureMeter
from stream_service.sources.views import Crop, MotionView, SignatureView, TileView, rotate_pixels
from tests.support.marked import MARKED, MASK, has_trace
from tests.support.pictures import encode, flat

TRIANGLE = (((0, 0), (0.2, 0), (0.2, 0.4)),)


def parsed(written):
    return parse_stream({"mask": written}, Limits()).mask


@pytest.mark.parametrize("seed", range(20))
def test_every_pixel_that_a_polygon_touches_is_grey_at_any_turn(seed):
    pick = random.Random(seed)
    mask = tuple(tuple((pick.random(), pick.random()) for _ in range(3)) for _ in range(3))  # they overlap
    degrees, black = pick.choice([0, 90, 180, 270]), flat(0, pick.randint(1, 90), pick.randint(1, 90))
    black.flags.writeable = False  # as Pillow's pixels are, and as a caller's own must stay
    upright = rotate_pixels(painted(black, turned(mask, -degrees)), degrees)
    height, width = upright.shape[:2]
    for x, y in ((pick.random(), pick.random()) for _ in range(500)):
        if any(is_inside((x, y), polygon) for polygon in mask):
            assert upright[int(y * height), int(x * width)].tolist() == [128] * 3


def test_the_rest_is_untouched_and_no_mask_costs_no_copy():
    changed = np.argwhere((painted(MARKED, parsed(MASK)) != MARKED).any(-1))
    assert np.abs([changed.min(0) - (36, 32), changed.max(0) - (98, 127)]).max() <= 4
    assert painted(MARKED, ()) is MARKED


@pytest.mark.parametrize("side", [16, 64, 256, 512])
async def test_a_jpeg_that_is_decoded_smaller_bleeds_no_colour(side):
    image = encoded_image(encode(MARKED.repeat(4, 0).repeat(4, 1)[1:, 1:], "JPEG", quality=85), Limits())
    image.keep_tiles()
    view = TileView(SmolTiling(side=side), Crop(), has_siblings=True)
    assert has_trace((await image.tile(view)).pixels)  # these pixels and this tile are now cached
    assert not has_trace((await framed(Frame(index=0, image=image), 0, parsed(MASK)).image.tile(view)).pixels)


@pytest.mark.parametrize(("mask", "is_seen"), [([], True), (MASK, False)])
async def test_motion_and_news_under_the_mask_are_not_seen(mask, is_seen):
    noise = np.random.default_rng(0).integers(0, 255, (10, 10, 1), np.uint8).repeat(4, 0).repeat(4, 1)
    motions, signatures = MotionMeter(), SignatureMeter()
    for left in [None] * 12 + [50, 52]:
        pixels = flat(230, 180, 320)
        if left:
            pixels[45:85, left : left + 40] = noise
        image = framed(Frame(index=0, image=LocalImage(pixels.copy)), 0, parsed(mask)).image.keep()
        motion = await image.motion(MotionView(), motions)
        signature = await image.signature(SignatureView(Crop(), 0), signatures)
    assert (len(motion.points) > 0, not signature.is_usual) == (is_seen, is_seen)


@pytest.mark.parametrize(
    "written",
    [
        [[["0", "0"], ["0.2", 0], [0.2, ".4"]]],
        [[0, 0], [0.2, 0], [0.2, 0.4]],
        "0,0 0.2,0 0.2,0.4",
        [" 0, 0  0.2, 0\t.2, 0.4 "],
        ["0,0,0.2,0,0.2,0.4"],
    ],
)
def test_what_people_type_gives_the_same_polygon(written):
    assert parsed(written) == TRIANGLE


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ([[0, 0], [0.5, 0.5]], "for a rectangle, give all four corners"),
        ([[0, 0], [640, 0], [640, 360]], "[640, 0] is outside the frame"),
        ([[0, 0], [1, 1], [1, 0], [0, 1]], "the polygon crosses itself"),
        ([[0, 0], [0.5, 0.5], [1, 1]], "has no area"),
        ([[0, 0], [1, 0], [1, "nan"]], "finite number"),
        ([[0, 0], [1, 0], [1, True]], "must be a number"),
        ([[0, 0], [1, 0], [1]], "an x and a y each"),
        ("0,0 0.2,0 0.2", "one polygon of x,y points"),
        ("0,0 0.2,0 0.2,0.4; 0.8,0 1,0 1,0.4", "one polygon of x,y points"),
        ("0,0 " * 99, "at most 64 points"),
        ("", "at least three"),
        ([], "at least three"),
        (None, "an x and a y each"),
        ({"x_min": 0.5}, "an x and a y each"),
        ([[0, 0]] * 65, "at most 64 points"),
    ],
)
def test_a_wrong_polygon_is_named(wrong, cause):
    with pytest.raises(InputError, match=r"^mask\[1\]") as raised:
        parsed([*MASK, wrong])
    assert cause in str(raised.value) and raised.value.code == "bad_stream"


@pytest.mark.parametrize(("wrong", "cause"), [(MASK * 33, "at most 32 polygons"), (True, "list of polygons")])
def test_a_wrong_list_is_refused(wrong, cause):
    with pytest.raises(InputError, match=f"^mask: .*{cause}"):
        parsed(wrong)
