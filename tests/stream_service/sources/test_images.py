import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from engine.tiling import SmolTiling
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.images import FORMATS, image_picture
from stream_service.sources.views import Crop, TileView
from tests.support.pictures import QUARTERS, encode, flat, looks_like


def decode(data, **limits):
    return image_picture(data, Limits(**limits)).load()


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
        image_picture(huge, Limits())
    with pytest.raises(InputError, match="max_image_bytes"):
        image_picture(small, Limits(max_image_bytes=len(small) - 1))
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
    picture = image_picture(encode(np.rot90(upright), "JPEG", exif=exif), Limits())
    views = [TileView(SmolTiling(), Crop()), TileView(SmolTiling(), Crop(x_min=0.55))]
    views.append(TileView(SmolTiling(exact=True), Crop()))
    assert [len(picture.pixels(view.enough)) for view in views] == [600, 1200, 2400]
    for view in views:
        assert looks_like((await picture.tile(view)).pixels, view.make(upright).pixels, tolerance=2)
