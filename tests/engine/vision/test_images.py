import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from engine.vision.images import to_pixels
from tests.support.pictures import QUARTERS, encode, looks_like


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_file_and_an_opened_image_are_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(QUARTERS)).save(file := tmp_path / f"photo.{suffix}", exif=exif, quality=95)
    with Image.open(file) as image:
        assert looks_like(to_pixels(image), QUARTERS) and looks_like(to_pixels(file), QUARTERS)
        assert image.size == QUARTERS.shape[:2]  # the caller's image is not turned


def test_a_phones_heic_is_read(tmp_path):
    register_heif_opener()
    Image.fromarray(QUARTERS).save(file := tmp_path / "photo.heic", quality=95)
    assert looks_like(to_pixels(file), QUARTERS)


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "La", "P", "PA", "I", "F", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"]
)
def test_every_mode_shows_the_same(mode):
    halves = np.array([[0, 255]], np.uint8).repeat(8, 0).repeat(8, 1)
    via = {"La": "LA", "RGBa": "RGBA", "PA": "P"}.get(mode, "RGB")
    assert looks_like(to_pixels(Image.fromarray(halves).convert(via).convert(mode)), np.dstack([halves] * 3))


def test_16_bits_are_scaled_and_not_clipped():
    assert to_pixels(Image.fromarray(np.full((2, 2), 0x8000, np.uint16))).tolist() == [[[128] * 3] * 2] * 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file: None, "cannot be read: No such file"),
        (lambda file: file.mkdir(), "cannot be read: Is a directory"),
        (lambda file: file.write_text("hello"), "is not in a known format"),
        (lambda file: file.write_bytes(encode(QUARTERS, "JPEG")[:-100]), "cannot be read: .*truncated"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, make, cause):
    make(file := tmp_path / "photo.jpg")
    with pytest.raises(ValueError, match=f"photo.jpg' {cause}"):
        to_pixels(file)
