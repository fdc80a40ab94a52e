"""Pictures and clips made for a test."""

import io

import av
import numpy as np
import pillow_heif
from PIL import Image

COLOURS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
QUARTERS = COLOURS.repeat(24, 0).repeat(32, 1)  # no turn or mirror of it looks the same
# No keyframes but those asked for; and the only JPEG that RTP can carry.
_CODEC_OPTIONS = {
    "libx264": {"sc_threshold": "0"},
    "libx265": {"x265-params": "log-level=none:scenecut=0:bframes=0:repeat-headers=1"},
    "mjpeg": {"huffman": "default", "force_duplicated_matrix": "1", "threads": "1"},
}


def flat(level, height=48, width=64):
    return np.full((height, width, 3), level, np.uint8)


def encode(picture, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(buffer, format, **options)
    return buffer.getvalue()


def tiled_heic(picture):
    """A grid of small images, as phones write. FFmpeg gives each of them as a video track."""
    buffer = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(picture)).save(buffer, tile_size=64, quality=90)
    assert b"grid" in buffer.getvalue()
    return buffer.getvalue()


def looks_like(pixels, expected, tolerance=8):
    return pixels.shape == expected.shape and np.abs(pixels.astype(int) - expected).mean() < tolerance


def write_clip(
    path,
    pictures,
    rate=10,
    *,
    codec="libx264",
    first_pts=0,
    rotation=0,
    mirrored=False,
    pixel_format=None,
    keyframe_each=None,
    bit_rate=0,
    options=None,
    **codec_fields,
):
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, rate, options=_CODEC_OPTIONS.get(codec))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pixel_format or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        stream.gop_size = keyframe_each or rate
        if bit_rate:
            stream.bit_rate = bit_rate
        for name, value in codec_fields.items():
            setattr(stream.codec_context, name, value)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for pts, pixels in enumerate(pictures, first_pts):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
