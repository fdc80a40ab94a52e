import io
import random
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from engine.models.smolvlm.tiling import SmolTiling
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.images import FORMATS, _plain_jpeg_size, encoded_image, to_rgb
from stream_service.sources.views import Crop, TileView
from tests.support.pictures import QUARTERS, encode, flat, looks_like, tiled_heic


def decode(data, **limits):
    return encoded_image(data, Limits(**limits)).load()


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(format):
    assert looks_like(decode(encode(QUARTERS, format)), QUARTERS)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    list(
        enumerate(
            [
                QUARTERS,
                QUARTERS[:, ::-1],
                QUARTERS[::-1, ::-1],
                QUARTERS[::-1],
                QUARTERS.swapaxes(0, 1),
                np.rot90(QUARTERS),
                QUARTERS[::-1, ::-1].swapaxes(0, 1),
                np.rot90(QUARTERS, -1),
            ],
            1,
        )
    ),
)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_all_eight_orientations_are_upright(format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert looks_like(decode(encode(stored, format, exif=exif)), QUARTERS)


def test_real_photos_are_upright(footage):
    first, *others = [decode(photo.read_bytes()) for photo in sorted(footage.glob("orientation/*.jpg"))]
    assert len(others) == 7 and all(looks_like(other, first) for other in others)


@pytest.mark.parametrize(
    ("data", "level"),
    [
        (encode(Image.new("RGBA", (64, 48), (0, 0, 0, 0))), 255),
        (encode(Image.new("LA", (64, 48), (0, 128))), 127),
        (encode(Image.new("P", (64, 48), 0), transparency=0), 255),
        (encode(Image.new("I;16", (64, 48), 100 * 257)), 100),
        (encode(Image.new("I;16", (64, 48), 100 * 257), "PPM"), 100),
        (encode(Image.new("CMYK", (64, 48), (0, 0, 0, 155)), "JPEG"), 100),
        (encode(Image.new("1", (64, 48), 1)), 255),
        (encode(flat(100), "JPEG", progressive=True, exif=b"Exif\0\0nonsense"), 100),
    ],
    ids=["clear", "half clear", "clear palette", "16-bit", "16-bit PGM", "CMYK", "1-bit", "broken EXIF"],
)
def test_pixel_formats_look_as_in_a_viewer(data, level):
    assert looks_like(decode(data), flat(level), tolerance=2)


def test_limits_are_checked_on_the_header_alone():
    small = encode(flat(0))
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(InputError, match=r"50000x50000 .* 64,000,000 \(max_image_pixels\)"):
        encoded_image(huge, Limits())
    with pytest.raises(InputError, match="max_image_bytes"):
        encoded_image(small, Limits(max_image_bytes=len(small) - 1))
    assert decode(small, max_image_bytes=len(small), max_image_pixels=64 * 48).shape == (48, 64, 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "0 bytes are not an image"),
        (b"<svg/>", "known format"),
        (encode(QUARTERS, "JPEG")[:-99], "trunc"),
    ],
    ids=["empty", "text", "cut short"],
)
def test_what_cannot_be_read_names_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        decode(data)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(options):
    data = encode(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), "JPEG", **options)
    assert all(np.array_equal(decode(data[:-cut]), decode(data)) for cut in (1, 2))
    restarts = [at for at in range(len(data)) if data[at : at + 2] in (b"\xff\xd0", b"\xff\xd1")]
    for end in [len(data) - 12, len(data) - 99, len(data) // 2, *restarts]:
        with pytest.raises(InputError, match="trunc"):
            decode(data[:end])


def test_a_tiled_heic_is_whole_at_any_reduction():
    picture = QUARTERS.repeat(3, 0).repeat(3, 1)
    image = encoded_image(tiled_heic(picture), Limits())
    assert looks_like(image.pixels(), picture) and looks_like(image.pixels(enough=8), picture)
    with pytest.raises(InputError, match="192x144"):
        decode(tiled_heic(picture), max_image_pixels=64 * 64)


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_picture_or_an_input_error():
    rng, outcomes = random.Random(0), set()
    for format in FORMATS:
        clean = encode(QUARTERS, format)
        for _ in range(60):
            data = bytearray(clean)
            for _ in range(3):
                data[rng.randrange(min(len(data), 200))] = rng.randrange(256)
            try:
                pixels = decode(bytes(data), max_image_pixels=10**6)
                outcomes.add((pixels.dtype.name, pixels.shape[2]))
            except InputError as error:
                outcomes.add(error.code)
    assert outcomes == {("uint8", 3), "bad_frame", "limit_exceeded"}


async def test_a_large_jpeg_is_decoded_no_larger_than_its_crop_needs():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = QUARTERS.repeat(50, 0).repeat(50, 1)
    picture = encoded_image(encode(np.rot90(upright), "JPEG", exif=exif), Limits())
    views = [TileView(SmolTiling(), Crop()), TileView(SmolTiling(), Crop(x_min=0.55))]
    views.append(TileView(SmolTiling(exact=True), Crop()))
    assert [len(picture.pixels(view.enough)) for view in views] == [600, 1200, 2400]
    for view in views:
        assert looks_like((await picture.tile(view)).pixels, view.make(upright).pixels, tolerance=2)


@pytest.mark.filterwarnings("ignore")
def test_the_quick_look_at_a_jpeg_never_gives_another_size_than_pillow():
    rng, taken = random.Random(0), 0
    clean = [encode(QUARTERS, "JPEG", **options) for options in ({}, {"progressive": True, "comment": "hi"})]
    assert [_plain_jpeg_size(data) for data in clean] == [QUARTERS.shape[1::-1]] * 2
    header = clean[0].index(b"\xff\xc0")
    larger = clean[0][header : header + 5] + b"\x7f\xff\x7f\xff" + clean[0][header + 9 : header + 19]
    assert _plain_jpeg_size(clean[0][: header + 19] + larger + clean[0][header + 19 :]) is None
    for _ in range(3000):
        data = bytearray(rng.choice(clean))
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), b"\xff", b"", larger])
        if size := _plain_jpeg_size(bytes(data)):
            with suppress(OSError), Image.open(io.BytesIO(data)) as image:
                assert image.size == size
                taken += 1
    assert taken > 500


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 13, 3), (2500, 1801, 3)])
def test_pixels_are_exactly_pillows(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(to_rgb(Image.fromarray(pixels)), pixels)


async def test_a_tile_does_not_depend_on_which_crops_were_cut_before_it():
    pixels = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    data, crops = encode(pixels, "JPEG"), [Crop(x_max=edge / 10) for edge in range(1, 11)]
    random.Random(0).shuffle(crops)
    shared = encoded_image(data, Limits())
    for crop in crops:
        view = TileView(SmolTiling(side=22), crop, has_siblings=True)
        alone = await encoded_image(data, Limits()).tile(view)
        assert np.array_equal((await shared.tile(view)).pixels, alone.pixels)
    assert sorted(scale for scale, _ in shared._loaded) == [1, 2, 4, 8]
