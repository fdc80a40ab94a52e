"""HTTP cameras that send whole images, in all the ways that they really do."""

import hashlib
import random
import time
from contextlib import closing
from itertools import pairwise
from urllib.request import parse_http_list, parse_keqv_list

import numpy as np
import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.frame import Frame
from stream_service.sources.mjpeg import split_jpegs
from stream_service.sources.reader import follow
from tests.support.cameras import NoWaiting, http_camera, multipart, take
from tests.support.pictures import QUARTERS, encode, flat, looks_like, tiled_heic, write_clip

LEVELS = (30, 90, 150, 210)
JPEGS = [encode(flat(level), "JPEG") for level in LEVELS]
NOISE = encode(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), "JPEG")
SHA_256 = 'Digest realm="camera", nonce="n", qop="auth", algorithm=SHA-256'


def levels(frames):
    return tuple(frame.image.load()[0, 0, 0] for frame in frames)


@pytest.mark.parametrize(
    "part",
    [
        b"Content-Type: image/jpeg\r\n\r\n%b\r\n--next\r\n",
        b"%b\r\n--next\r\n\r\n",
        b"--next\r\n\r\n%b\r\n",
        b"--next\nContent-Type: image/jpg\n\n%b",
    ],
    ids=["boundary after", "no headers", "no type", "another type"],
)
def test_mjpeg_that_is_not_strict_multipart(part):
    with http_camera(lambda _: (multipart([])[0], (part % jpeg for jpeg in JPEGS))) as url:
        *frames, offline = take(url, 5)
    assert levels(frames) == LEVELS and [frame.index for frame in frames] == [0, 1, 2, 3]
    assert "closed" in offline.reason


def test_jpegs_are_found_wherever_the_chunks_end():
    with_thumbnail = encode(QUARTERS, "JPEG", comment=JPEGS[0], restart_marker_rows=1)
    jpegs, rng = (
        [NOISE, with_thumbnail, NOISE[:-2], encode(QUARTERS, "JPEG", progressive=True)],
        random.Random(0),
    )
    data = b"--a\r\n\xff" + jpegs[0] + b"\r\n--a\r\n" + b"".join(jpegs[1:])
    for most in (1, 3, 50, 5000):
        ends = [0]
        while ends[-1] < len(data):
            ends.append(ends[-1] + rng.randint(1, most))
        assert list(split_jpegs((data[a:b] for a, b in pairwise(ends)), Limits())) == jpegs
    with pytest.raises(InputError, match="max_image_bytes"):
        next(split_jpegs([NOISE[:-2]], Limits(max_image_bytes=500)))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "AVIF"])
def test_a_still_whose_body_ends_by_closing_is_polled(format):
    with http_camera(lambda _: (f"image/{format.lower()}", iter([encode(QUARTERS, format)]))) as url:
        frames = take(url, 3)
    assert all(isinstance(frame, Frame) and looks_like(frame.image.load(), QUARTERS) for frame in frames)


@pytest.mark.parametrize("kind", ["image/heic", "application/octet-stream"])
def test_a_tiled_heic_is_polled_whole(kind):
    picture = QUARTERS.repeat(3, 0).repeat(3, 1)
    data = tiled_heic(picture)
    with http_camera(lambda _: (kind, data)) as url:
        frames = take(url, 2)
    assert [frame.index for frame in frames if looks_like(frame.image.load(), picture)] == [0, 1]


@pytest.mark.parametrize("bad", [b"junk", NOISE[:-999]], ids=["no image", "cut short"])
@pytest.mark.parametrize("good_first", [0, 3])
def test_a_camera_of_unreadable_images_is_offline(bad, good_first):
    def images():
        yield from [NOISE] * good_first
        for _ in range(3000):
            time.sleep(0.005)
            yield bad

    with http_camera(lambda _: multipart(images())) as url:
        items = follow(
            parse_source(url), Limits(stall_s=1), NoWaiting(), live=True, retry_first_connection=True
        )
        with closing(items):
            status = next(item for item in items if not isinstance(item, Frame))
    assert status.state == "offline" and "its images cannot be read" in status.reason


def test_a_bad_first_image_costs_only_itself():
    with http_camera(lambda _: multipart([NOISE[:-999], *JPEGS])) as url:
        assert levels(take(url, 4)) == LEVELS


def behind_sha_256(reply):
    def sha(text):
        return hashlib.sha256(text.encode()).hexdigest()

    def respond(request):
        sent = parse_keqv_list(parse_http_list(request.headers.get("Authorization", "")[len("Digest ") :]))
        nonces = f"n:{sent.get('nc')}:{sent.get('cnonce')}:auth"
        proof = sha(f"{sha('cam:camera:a@b')}:{nonces}:{sha(f'GET:{request.path}')}")
        return reply() if sent.get("response") == proof else 401

    return http_camera(respond, challenge=SHA_256)


@pytest.mark.parametrize("reply", [lambda: multipart(JPEGS[:1] * 2), lambda: ("image/jpeg", JPEGS[0])])
def test_a_login_by_digest_with_sha_256(reply):
    with behind_sha_256(reply) as url:
        assert levels(take(url.replace("//", "//cam:a%40b@") + "/a?b=c", 2)) == (30, 30)
        assert "check the username and password" in take(url.replace("//", "//cam:wrong@"), 1)[0].reason


def test_a_login_that_is_not_supported_is_named(tmp_path):
    clip = write_clip(tmp_path / "a.ts", [QUARTERS]).read_bytes()
    with behind_sha_256(lambda: ("video/mp2t", clip)) as url:
        assert "the password is right" in take(url.replace("//", "//cam:a%40b@"), 1)[0].reason
    for challenge, name in [("NTLM", "NTLM"), (SHA_256.replace("256", "512-256"), "Digest SHA-512-256")]:
        with http_camera(lambda _: 401, challenge=challenge) as url:
            assert f"login by {name}," in take(url.replace("//", "//cam:a@"), 1)[0].reason


def test_a_password_in_the_query_arrives_as_typed():
    query = "/flv?user=a&password=ab@c1:/"
    with http_camera(lambda request: multipart(JPEGS) if request.path == query else 403) as url:
        assert levels(take(url + query, 4)) == LEVELS
