"""Tiles against transformers' processor, and against Moondream's published grids."""

import random

import numpy as np
import pytest
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from engine.models.moondream.tiling import OverlapTiling
from engine.models.smolvlm.tiling import SmolTiling
from engine.vision.tiling import NoTiling, resize
from tests.support.oracle import noise
from tests.support.pictures import QUARTERS, looks_like

MOONDREAM = {"side": 378, "margin": 56, "max_tiles": 12, "detail": True}


@pytest.mark.parametrize("detail", [False, True])
def test_exact_tiles_are_the_processors(detail):
    rng = random.Random(0)
    for _ in range(60):
        edge, pixels = rng.choice([32, 96, 128]), noise(0, 200)[: rng.randint(4, 200), : rng.randint(4, 200)]
        processor = Idefics3ImageProcessorPil(
            size={"longest_edge": edge}, max_image_size={"longest_edge": 32}
        )
        options = {"do_rescale": False, "do_normalize": False, "return_row_col_info": True}
        theirs = processor([[pixels]], do_image_splitting=detail, **options)
        ours = SmolTiling(side=32, longest_edge=edge, exact=True, detail=detail).cut(pixels)
        assert ours.grid == (theirs["rows"][0][0], theirs["cols"][0][0])
        assert np.array_equal(ours.pixels, theirs["pixel_values"][0].transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("width", "height", "grid"),
    [(320, 240, (1, 1)), (378, 378, (1, 1)), (640, 360, (1, 1)), (379, 379, (3, 3)), (512, 512, (3, 3))]
    + [(width, height, (2, 4)) for width, height in [(640, 480), (1280, 720), (1920, 1080)]],
)
def test_moondreams_grids(width, height, grid):
    assert OverlapTiling(**MOONDREAM).grid(height, width) == grid


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2), (380, 20_000), (2000, 2000)], ids=str)
def test_no_picture_outgrows_its_buffer(size):
    for tiling in (SmolTiling(), SmolTiling(detail=True), OverlapTiling(**MOONDREAM), NoTiling()):
        assert 0 < tiling.cut(np.zeros((*size, 3), np.uint8)).pixels.nbytes <= tiling.max_bytes


def test_quick_tiles_look_like_exact_ones():
    picture = QUARTERS.repeat(10, 0).repeat(10, 1)
    for kind, options in [(SmolTiling, {"detail": True}), (OverlapTiling, MOONDREAM)]:
        quick, exact = (kind(**options, exact=exact).cut(picture) for exact in (False, True))
        assert quick.grid == exact.grid and looks_like(quick.pixels, exact.pixels, tolerance=2)


@pytest.mark.parametrize("size", [(576, 768), (720, 1280), (1080, 1920), (2160, 3840), (300, 900)])
def test_a_quick_resize_keeps_the_detail_and_brightness_that_lanczos_keeps(size):
    """Answers follow fine detail: a filter that let more through moved them more than 8-bit products do."""
    pixels = np.random.default_rng(0).integers(64, 192, (*size, 3), np.uint8)
    quick, exact = (resize(pixels, 512, 512, exact).astype(float) for exact in (False, True))
    assert abs((quick - exact).mean()) < 0.5 and (quick - exact).std() < 0.35 * exact.std()
