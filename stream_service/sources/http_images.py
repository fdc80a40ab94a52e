"""Fetches images from the HTTP cameras that FFmpeg cannot read.

FFmpeg needs strict multipart and a Basic or MD5 login, and reads a HEIF's parts as separate videos. It is
still tried first, because it reads without holding the interpreter's lock.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

import httpx

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.certificates import refusal_in
from stream_service.sources.http_client import client_for, explain_request, read_whole, send
from stream_service.sources.mjpeg import split_jpegs
from stream_service.sources.opening import CLOSED

_STILL = re.compile(rb"\xff\xd8\xff|\x89PNG|....ftyp(?:hei|mif1|avif)", re.DOTALL)
_BAD_PLAYLIST = (
    "it is an HLS playlist that cannot be played: check that its segments can be fetched and hold video, and "
    "that it is named .m3u8 or served as application/vnd.apple.mpegurl"
)
_LOGIN_FOR_IMAGES_ONLY = (
    "the password is right, but this kind of login (Digest without MD5) works only for MJPEG and still "
    "images: let the camera take Digest with MD5"
)


class NoImages(Exception):
    """The address gave no images here either, so FFmpeg's failure is the one to report."""


def fetch_images(source: Source, limits: Limits, *, was_refused: bool) -> Generator[bytes, None, None]:
    """Yields the images of one request. `was_refused` says that FFmpeg could not log in.

    Raises NoImages, or InputError where the cause is known.
    """
    with client_for(source, limits) as client:
        try:
            response = send(client, client.build_request("GET", source.secret_location), source.login)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if refusal := refusal_in(error):
                raise InputError("bad_source", refusal) from None
            raise NoImages from None
        try:
            with closing(response):
                yield from _images(response, limits, was_refused)
        except httpx.HTTPError as error:
            raise explain_request(error) from None


def _images(response: httpx.Response, limits: Limits, was_refused: bool) -> Iterator[bytes]:
    if not response.is_success:
        raise NoImages
    kind, chunks = response.headers.get("Content-Type", "").lower(), response.iter_raw()
    body = chain([first := next(chunks, b"")], chunks)
    if kind.startswith("multipart/"):
        yield from split_jpegs(body, limits)
        raise InputError("bad_source", CLOSED)
    if kind.startswith("image/") or _STILL.match(first):
        yield read_whole(body, limits, "max_image_bytes", "the image")
    elif was_refused:
        raise InputError("bad_source", _LOGIN_FOR_IMAGES_ONLY)
    elif first.startswith(b"#EXTM3U"):
        raise InputError("bad_source", _BAD_PLAYLIST)
    else:
        raise NoImages
