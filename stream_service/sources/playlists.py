"""Fetches an HLS source's files for FFmpeg, which would check the certificate of only the first."""

import io
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from urllib.parse import urljoin

import httpx
from cryptography.hazmat.primitives import ciphers, padding

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.http_client import client_for, explain_request, read_whole, send

_LINK = re.compile(r'(?m)^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+')


class PlaylistFiles:
    """Opens the playlists, keys and segments of one connection. `open` is PyAV's `io_open`."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source, self._limits = source, limits
        self._client = client_for(source, limits)
        self._has_failed = False

    def open(self, url: str, _flags: int, options: dict[str, str]) -> "_File":
        return _File(self._chunks(url, options))

    def close(self) -> None:
        self._client.close()

    def _chunks(self, url: str, options: dict[str, str]) -> Generator[bytes, None, None]:
        """Yields a file. One that the server refuses is empty, so that FFmpeg goes on to the next."""
        if self._has_failed:  # PyAV holds one exception, and FFmpeg tries further files before it returns
            return
        try:
            with closing(self._get(url.removeprefix("crypto+"), options)) as response:
                if response.is_success:
                    chunks = self._with_absolute_links(response)
                    yield from _decrypted(chunks, options) if url.startswith("crypto+") else chunks
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, InputError) as error:
            self._has_failed = True
            raise (error if isinstance(error, InputError) else explain_request(error)) from None

    def _get(self, url: str, options: dict[str, str]) -> httpx.Response:
        request = self._client.build_request("GET", url)
        if "end_offset" in options:
            request.headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        own = httpx.URL(self._source.secret_location)
        is_own = (request.url.scheme, request.url.netloc) == (own.scheme, own.netloc)
        return send(self._client, request, self._source.login if is_own else None)

    def _with_absolute_links(self, response: httpx.Response) -> Iterator[bytes]:
        """Yields a body. A playlist's links are made absolute, since FFmpeg does not learn of a redirect."""
        chunks = response.iter_bytes()
        chunks = chain([first := next(chunks, b"")], chunks)
        if not first.startswith(b"#EXTM3U"):
            yield from chunks
            return
        body = read_whole(chunks, self._limits, "max_request_bytes", "the playlist")
        base = str(response.url)
        yield _LINK.sub(lambda link: urljoin(base, link[0]), body.decode(errors="replace")).encode()


def _decrypted(chunks: Iterable[bytes], options: dict[str, str]) -> Iterator[bytes]:
    key, iv = bytes.fromhex(options["key"]), bytes.fromhex(options["iv"])
    cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(iv)).decryptor()
    unpadder = padding.PKCS7(128).unpadder()
    for chunk in chunks:
        yield unpadder.update(cipher.update(chunk))
    yield unpadder.finalize()


class _File:
    """A file that reads from a generator of chunks, and cannot seek."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def read(self, size: int) -> bytes:
        while not (data := self._chunk.read(size)) and (chunk := next(self._chunks, None)) is not None:
            self._chunk = io.BytesIO(chunk)
        return data

    def close(self) -> None:
        self._chunks.close()
