"""Opens a source with FFmpeg, and explains its failures. FFmpeg's own messages hold the password."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import av
from av.container import InputContainer

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import PROTOCOLS, Source
from stream_service.sources.certificates import authorities_file, refusal_of
from stream_service.sources.devices import open_device
from stream_service.sources.video import decoder_options

STALLED = "it stopped sending: check the camera and its network"
CLOSED = "the connection was closed: check the camera and its server"

_HEIF_BRANDS = ("hei", "mif", "avif")
_SEGMENT_WAIT_S = 20.0  # a live playlist is silent between segments
# These four formats open further addresses, without checking their certificates.
_SINGLE_FILE_FORMATS = ",".join(av.formats_available - {"hls", "concat", "dash", "imf"})

_RTSP_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP only for a camera that refuses TCP
    "allowed_media_types": "video",
    "probesize": "32",  # the session's description is enough; probing would take over a second
    "analyzeduration": "0",
    "buffer_size": str(4 << 20),  # for UDP: a keyframe comes as one burst
}
_OTHER_OPTIONS = {
    "analyzeduration": "1000000",
    "fpsprobesize": "0",
    "live_start_index": "-2",
    "extension_picky": "0",  # a playlist's segments may have any name, since they cannot be local files
}

_REASON_BY_TYPE: dict[type[Exception], str] = {
    av.error.HTTPUnauthorizedError: "the login was refused: check the username and password",
    av.error.HTTPForbiddenError: "access was forbidden: check what this user may see",
    av.error.HTTPNotFoundError: "nothing is published at this path: check the path, and that its sender runs",
    av.error.HTTPBadRequestError: "the server rejected the request: check the path, and that its sender runs",
    av.error.HTTPServerError: "the server reports a fault of its own",
    av.error.InvalidDataError: "no video came: check that the address is a stream's, and that it sends",
    av.error.ExitError: "it does not answer: check the camera's power and network",
    av.error.EOFError: "the connection was closed before any video came",
}
_REASON_BY_ERRNO = {
    errno.ECONNREFUSED: "the connection was refused: check the address and port, and that the camera is on",
    errno.ETIMEDOUT: _REASON_BY_TYPE[av.error.ExitError],
    errno.EHOSTUNREACH: "the host cannot be reached: check the address and the network",
    errno.ENETUNREACH: "the network cannot be reached: check the address and this machine's connection",
    errno.EIO: "the connection failed: check the host's name, the path and the login",
}


def explain(error: OSError | av.FFmpegError, source: Source) -> str:
    """Returns the cause of a failure, with what to check and without any secret."""
    if source.scheme.startswith("rtsp") and isinstance(error, av.error.HTTPUnauthorizedError):
        return f"{_REASON_BY_TYPE[type(error)]}, and that the camera takes Basic or Digest with MD5"
    if source.is_network:
        return (
            _REASON_BY_TYPE.get(type(error))
            or _REASON_BY_ERRNO.get(error.errno or 0)
            or f"it failed: {error.strerror}"
        )
    if isinstance(error, av.error.InvalidDataError | av.error.EOFError):
        return f"{source.shown} is not a video or an image, or is damaged"
    if error.errno == errno.ENOTTY:
        return f"{source.shown} is not a camera"
    if source.scheme == "device" and error.errno == errno.EIO:
        return f"cannot open {source.shown}: check that this program may use cameras, and that no other does"
    return f"cannot read {source.shown}: {error.strerror}"


@contextmanager
def explained(source: Source) -> Iterator[None]:
    """Turns FFmpeg's and the system's errors in the block into an InputError."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise InputError("bad_source", explain(error, source)) from None


@contextmanager
def open_container(source: Source, limits: Limits) -> Iterator[InputContainer]:
    """Opens a source. The same thread must read and close it, since a close during a read crashes FFmpeg."""
    with ExitStack() as stack:
        opened = open_device(source.location) if source.scheme == "device" else _open(source, limits, stack)
        with opened as container:
            if container.metadata.get("major_brand", "").startswith(_HEIF_BRANDS):
                raise av.error.InvalidDataError(errno.EINVAL, "FFmpeg would give one part of this image")
            yield container


def _open(source: Source, limits: Limits, stack: ExitStack) -> InputContainer:
    stall_s, options = limits.stall_s, decoder_options(limits)  # opening also decodes frames
    if source.scheme == "file":  # the prefix keeps "12:30.mp4" from naming a protocol
        options["protocol_whitelist"] = "file"
        return av.open(f"file:{source.location}", options=options, metadata_errors="replace")
    is_rtsp = source.scheme.startswith("rtsp")
    options |= {"protocol_whitelist": PROTOCOLS[source.scheme], "tls_verify": "0"}
    options |= _RTSP_OPTIONS if is_rtsp else _OTHER_OPTIONS
    # FFmpeg gives up on an RTSP read only at the second timeout.
    read_s = stall_s / 2 if is_rtsp else stall_s + _SEGMENT_WAIT_S * (".m3u" in source.location)
    connect = partial(av.open, mode="r", timeout=(stall_s, read_s), metadata_errors="replace")
    if not source.checks_certificates:
        return connect(source.secret_url, options=options)
    checks = {"tls_verify": "1", "ca_file": authorities_file(), "format_whitelist": _SINGLE_FILE_FORMATS}
    try:
        return connect(source.secret_url, options=options | checks)
    except av.FFmpegError as error:
        if error.errno == errno.EIO and (refusal := refusal_of(source, stall_s)):
            raise InputError("bad_source", refusal) from None
        if not (source.is_http and isinstance(error, av.error.ArgumentError)):  # its format may be HLS
            raise
    from stream_service.sources.playlists import PlaylistFiles  # few workers need httpx

    files = stack.enter_context(closing(PlaylistFiles(source, limits)))
    options |= {"http_persistent": "0", "http_multiple": "0"}  # those need FFmpeg's own connections
    return connect(source.secret_location, format="hls", options=options, io_open=files.open)
