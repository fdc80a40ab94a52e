"""Makes requests to an HTTP source without FFmpeg."""

import re
from collections.abc import Iterable

import httpx

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.certificates import checking_context, refusal_in
from stream_service.sources.opening import CLOSED, STALLED


def client_for(source: Source, limits: Limits) -> httpx.Client:
    """Returns a client. It reaches a local camera directly, and others through the environment's proxy."""
    is_checked = source.checks_certificates
    return httpx.Client(
        verify=is_checked and checking_context(),
        headers={"Accept-Encoding": "identity"},
        follow_redirects=True,
        trust_env=is_checked,
        timeout=limits.stall_s,
    )


def send(client: httpx.Client, request: httpx.Request, login: tuple[str, str] | None) -> httpx.Response:
    """Returns the response with its body unread, after a login if the camera asks for one."""
    response = client.send(request, stream=True)
    challenges = response.headers.get_list("WWW-Authenticate")
    if response.status_code != httpx.codes.UNAUTHORIZED or not (challenges and login):
        return response
    response.close()
    methods = [challenge.partition(" ")[0].lower() for challenge in challenges]
    try:
        if "digest" in methods:
            return client.send(request, stream=True, auth=httpx.DigestAuth(*login))
        if "basic" in methods:
            return client.send(request, stream=True, auth=login)
    except (KeyError, NotImplementedError):  # an algorithm or a `qop` that httpx lacks
        pass
    method = " ".join([challenges[0].partition(" ")[0], *re.findall(r'algorithm="?([\w-]+)', challenges[0])])
    message = f"it asks for a login by {method[:40]}, which is not supported: let it take Basic or Digest"
    raise InputError("bad_source", message)


def read_whole(chunks: Iterable[bytes], limits: Limits, limit: str, what: str) -> bytes:
    """Joins a body's chunks. Raises InputError as soon as they are over the limit called `limit`."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        limits.enforce(limit, len(body), f"bytes in {what}")
    return bytes(body)


def explain_request(error: Exception) -> InputError:
    """Returns the error that users are shown for a request that failed."""
    reason = STALLED if isinstance(error, httpx.TimeoutException) else CLOSED
    return InputError("bad_source", refusal_in(error) or reason)
