"""Parses a source's address, and keeps its secrets apart from the part that may be shown."""

import ipaddress
import os.path
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from stream_service.errors import InputError

CAMERA_PREFIX = "camera:"  # before the number or the name of a local camera
# The protocols that FFmpeg may use for each scheme. A playlist from the network must not lead to a file.
_HTTP = "http,https,httpproxy,tcp,tls,crypto"
PROTOCOLS = {
    "rtsp": "rtsp,rtp,udp,tcp",
    "rtsps": "rtsps,rtp,tcp,tls",
    "rtmp": "rtmp,tcp",
    "rtmps": "rtmps,tcp,tls",
    "http": _HTTP,
    "https": _HTTP,
}
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\])(?::(\d{1,5}))?(?=[/?]|$)")
_LOGIN = re.compile(r"[^/?]*@")
# Cameras have many names for a password, so a query's values are hidden unless known to be harmless.
_HARMLESS = {"action", "camera", "channel", "chn", "cmd", "fps", "profile", "resolution", "stream", "subtype"}
_HARMLESS |= {"enablesrtp"}
_SECRET_IN_PATH = re.compile(r"(?i)((?:password|passwd|pass|pwd|token)=).*?(?=[&_]channel=|$)")
_NAME_IN_PATH = re.compile(r"([\w.~+%-]+?)(\.\w{2,4})?(?![\w.~+%-])")  # with its extension apart
_WORD = re.compile(r"[a-z]*\d{0,4}(?:[A-Z][a-z]{2,})*(?:[A-Z]{2,4})?\d{0,4}")  # such as h264Preview
_SHORTEST_TOKEN, _LONGEST_WORD = 10, 15
_UNIFI_PORTS = (":7441", ":7447")  # where the whole path is the login
_LOCAL_DOMAINS = (
    ".local",
    ".localhost",
    ".localdomain",
    ".lan",
    ".home",
    ".internal",
    ".home.arpa",
    ".fritz.box",
)
_AMBIGUOUS = (
    "the source's URL is ambiguous: write each @ but the one before its host as %40, or use `password`"
)
_LOGIN_FIELD = re.compile(r"(?i)(?:auth|key|login|pas|pwd|secret|token|user)\w*=[^&]*")  # may hold an @
_LOGIN_IN_TEXT = re.compile(r":.*@|\?.*=")
_PASSWORD_FIELD = "{password}"
_RTMP_LOGIN = (
    "an RTMP login cannot hold / ? or #: change it, or if the server takes it in the URL, leave out the "
    "username and end the URL in ?user=NAME&pass={password}"
)


@dataclass(frozen=True)
class Source:
    """A file, a local camera or a URL, with its login."""

    location: str = field(repr=False)  # a path, or a URL without its login
    scheme: str  # of the URL, or "file" or "device"
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    verify_tls: bool | None = None  # None checks every host but a local one

    @property
    def is_network(self) -> bool:
        return self.scheme in PROTOCOLS

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def server(self) -> tuple[str, int | None]:
        """A URL's host, and its port if it names one."""
        found = _HOST.match(self.location.partition("://")[2])
        assert found
        port = found[1]
        return found[0].removesuffix(f":{port}").strip("[]").lower(), int(port) if port else None

    @property
    def checks_certificates(self) -> bool:
        """Whether certificates must be valid. By default, a local camera may sign its own."""
        return not _is_local(self.server[0]) if self.verify_tls is None else self.verify_tls

    @property
    def shown(self) -> str:
        """The location with its secrets replaced by `***`, for logs and replies."""
        if not self.is_network:
            return self.location
        address, mark, query = self.location.partition("?")
        host, slash, path = address.partition("://")[2].partition("/")
        if path and _PASSWORD_FIELD not in path and (host.endswith(_UNIFI_PORTS) or "enableSrtp" in query):
            path = "***"
        elif self.scheme.startswith("rtmp") and _PASSWORD_FIELD not in path:
            path = re.sub("/.+", "/***", path)  # the stream key follows the application's name
        path = _NAME_IN_PATH.sub(_hide_token, _SECRET_IN_PATH.sub(r"\1***", path))
        fields = "&".join(map(_hide_value, query.split("&"))) if query else ""
        return f"{self.scheme}://{host}{slash}{path}{mark}{fields}"

    @property
    def login(self) -> tuple[str, str] | None:
        """The username and password to log in with, unless `{password}` puts the password in the URL."""
        if not (self.username or (self.password and _PASSWORD_FIELD not in self.location)):
            return None
        return self.username or "", self.password or ""

    @property
    def secret_location(self) -> str:
        """The location, with the password in place of `{password}`."""
        return self.location.replace(_PASSWORD_FIELD, quote(self.password or "", safe=""))

    @property
    def secret_url(self) -> str:
        """The URL with its login, for FFmpeg alone. Raises InputError if the login cannot be sent."""
        if _PASSWORD_FIELD in self.location and self.password is None:
            raise InputError("bad_source", f"the source's URL has {_PASSWORD_FIELD}, so it needs a password")
        if not self.login:
            return self.secret_location
        if not self.scheme.startswith("rtmp"):
            login = ":".join(quote(part, safe="") for part in self.login)
        elif re.search("[/?#]", login := ":".join(self.login)):  # FFmpeg decodes no escapes in an RTMP login
            raise InputError("bad_source", _RTMP_LOGIN)
        return self.secret_location.replace("://", f"://{login}@", 1)


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        is_bare_name = "." not in host and not re.fullmatch(r"\d+|0x\w+", host)  # a number is an address
        return is_bare_name or host.removesuffix(".").endswith(_LOCAL_DOMAINS)


def _hide_token(name: re.Match[str]) -> str:
    """Hides a name in a path unless it is short, or is made of words."""
    stem, extension = name.groups("")
    is_words = all(
        len(part) <= _LONGEST_WORD and _WORD.fullmatch(part) for part in re.split(r"[._-]|%20", stem)
    )
    return name[0] if is_words or len(stem) < _SHORTEST_TOKEN else f"***{extension}"


def _hide_value(pair: str) -> str:
    name, equals, _ = pair.partition("=")
    return pair if name.lower() in _HARMLESS else f"{name}=***" if equals else "***"


def parse_source(text: str) -> Source:
    """Returns the source that a user typed. Raises ValueError, whose message repeats nothing of a URL."""
    if re.search(r"[\x00-\x1f\x7f]", text.strip()):
        raise ValueError("a source cannot hold control characters")
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if not separator or scheme == "file":
        return _parse_local(unquote(rest) if separator else text)
    if scheme not in PROTOCOLS:
        raise ValueError(f"a source's URL must start with one of: {', '.join(f'{s}://' for s in PROTOCOLS)}")
    login, rest = _split_login(rest)
    host = _HOST.match(rest)
    if not host or not 0 < int(host[1] or 1) < 65536:
        raise ValueError("the source's URL has no valid host and port")
    username, colon, password = login.partition(":")
    # A camera is never sent a fragment, so a # is part of what was typed.
    location = f"{scheme}://{rest.replace('#', '%23').replace(' ', '%20')}"
    return Source(location, scheme, unquote(username) or None, unquote(password) if colon else None)


def _split_login(rest: str) -> tuple[str, str]:
    """Returns the login and the rest of a URL, given without its scheme.

    People type passwords raw, with @ # / and ? in them. A URL that can be read in two ways is an error.
    """
    login = _LOGIN.match(rest)
    start = login.end() if login else 0
    if not _HOST.match(rest, start):
        if sum(bool(_HOST.match(rest, at.end())) for at in re.finditer("@", rest)) > 1:
            raise ValueError(_AMBIGUOUS)
        typed_raw, _, after = rest.rpartition("@")
        return typed_raw, after
    if "@" in _LOGIN_FIELD.sub("", rest[start:]) and ":" in rest.rpartition("@")[0]:
        raise ValueError(_AMBIGUOUS)
    return rest[: max(start - 1, 0)], rest[start:]


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  # unlike `Path.exists`, it allows a very long name


def _parse_local(text: str) -> Source:
    if not text.strip():
        raise ValueError("the source is empty")
    if text.strip().lower().startswith(CAMERA_PREFIX) and not _exists(text):
        if not (name := text.strip()[len(CAMERA_PREFIX) :].strip()):
            raise ValueError(f"a local camera needs its number or its name, as in {CAMERA_PREFIX}0")
        if not _LOGIN_IN_TEXT.search(text):
            return Source(CAMERA_PREFIX + name, "device")
    path = Path(text).expanduser() if text.startswith("~/") else Path(text)
    if _LOGIN_IN_TEXT.search(text) and not _exists(path):
        raise ValueError("the source is no file, and a URL must start with its scheme, such as rtsp://")
    return Source(str(path), "device" if str(path).startswith(("/dev/video", "/dev/v4l/")) else "file")
