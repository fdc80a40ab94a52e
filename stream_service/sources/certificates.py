"""Checks a source's TLS certificate, and explains why one was refused."""

import socket
import ssl
from functools import cache

import certifi

from stream_service.sources.address import Source

_PORTS = {"rtsps": 322, "rtmps": 443}


def authorities_file() -> str:
    """Returns `SSL_CERT_FILE`, or the system's file. FFmpeg's default is a path of its build machine."""
    return ssl.get_default_verify_paths().cafile or certifi.where()


def checking_context() -> ssl.SSLContext:
    return _context(authorities_file())


@cache
def _context(file: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file)


def refusal_in(error: BaseException | None) -> str | None:
    """Returns why a certificate was refused, if that is what led to this error."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    return (
        f"its certificate was refused ({error.verify_message.rstrip('.')}): if the camera signs its own, "
        "set `verify_tls: false` on the stream, or pass --no-verify-tls"
    )


def refusal_of(source: Source, timeout_s: float) -> str | None:
    """Returns why an RTSPS or RTMPS certificate is refused. FFmpeg does not say, so this connects again."""
    if source.scheme not in _PORTS or not source.checks_certificates:
        return None
    host, port = source.server
    try:
        with socket.create_connection((host, port or _PORTS[source.scheme]), timeout_s) as connection:
            checking_context().wrap_socket(connection, server_hostname=host).close()
    except (OSError, ValueError) as error:
        return refusal_in(error)
    return None
