import base64
import hashlib
import random
import re
import socketserver
import struct
import threading
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit

import pytest

from stream_service.errors import InputError
from stream_service.sources.address import parse_source
from stream_service.streams.edits import with_stored_secrets
from tests.support.cameras import take


@pytest.mark.parametrize("password", ["a@b#c/d?e", "p@ss", "#^!", "1234#x", "x/y", "a:b", "100%", "é ü", ""])
@pytest.mark.parametrize("spell", [str, lambda text: quote(text, safe="")], ids=["raw", "encoded"])
def test_a_password_in_the_url(password, spell):
    source = parse_source(f" RTSP://cam:{spell(password)}@[::1]:554/live?channel=1\n")
    assert (source.username, source.password) == ("cam", password)
    assert source.shown == "rtsp://[::1]:554/live?channel=1"
    assert unquote(urlsplit(source.secret_url).password) == password


def test_any_raw_password_is_taken_whole_or_refused_and_never_shown():
    rng, refused = random.Random(0), 0
    for _ in range(3000):
        password = "".join(rng.choices(["@", "#", "/", "?", ":", "&", "=", "77", "QQ"], k=rng.randint(1, 6)))
        try:
            source = parse_source(f"rtsp://cam:{password}@camera.example/live")
        except ValueError as error:
            refused += 1
            assert "QQ" not in str(error) and "%40" in str(error)
        else:
            assert (source.password, source.shown) == (password, "rtsp://camera.example/live")
    assert 0 < refused < 1000


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://c.example/a.jpg?password=QQ&channel=2", "http://c.example/a.jpg?password=***&channel=2"),
        ("http://c.example/a?loginpas=Q#Q&QQ", "http://c.example/a?loginpas=***&***"),
        (
            "rtsp://c.example/user=a&password=QQ&channel=1.sdp",
            "rtsp://c.example/user=a&password=***&channel=1.sdp",
        ),
        ("rtsp://c.example/user=a_password=Q_Q_channel=1", "rtsp://c.example/user=a_password=***_channel=1"),
        ("http://c.example:81/flv?user=a&password=Q@c1", "http://c.example:81/flv?user=***&password=***"),
        ("rtsp://c.example:554/user=a&pwd=Q@Q&channel=1", "rtsp://c.example:554/user=a&pwd=***&channel=1"),
        ("http://c.example/door@2x.jpg", "http://c.example/door@2x.jpg"),
    ],
)
def test_secrets_elsewhere_are_sent_and_not_shown(url, shown):
    source = parse_source(url)
    assert (source.shown, unquote(source.secret_url)) == (shown, url) and "Q" not in repr(source)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsps://c:7441/TOKEN?enableSrtp", "rtsps://c:7441/***?enableSrtp"),
        ("rtsp://c:7447/abcdefgh", "rtsp://c:7447/***"),
        ("rtsps://c/abcdefgh?enableSrtp", "rtsps://c/***?enableSrtp"),
        ("rtmps://c/live2/abcd-efgh/x?channel=1", "rtmps://c/live2/***?channel=1"),
        ("https://c/3f2b8c1e-9d4a-4e6b-8a7c-1b2c3d4e5f6a/index.m3u8", "https://c/***/index.m3u8"),
        ("https://c/hls/x7Kq2mZp9w.m3u8?a=1", "https://c/hls/***.m3u8?a=***"),
        ("http://c/qwhdkzmxnvbrtyua/mjpeg/eyJhbGciOi.eyJzdWIi.SflKxwRJSMeK", "http://c/***/mjpeg/***"),
    ],
)
def test_a_token_in_the_path_is_sent_hidden_and_restored(url, shown):
    source = parse_source(url)
    assert (source.shown, source.secret_url) == (shown, url)
    assert with_stored_secrets(parse_source(shown), source) == source


def test_random_tokens_are_hidden_and_cameras_usual_paths_are_not():
    rng, letters = random.Random(0), "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    for _ in range(1000):
        token = "".join(rng.choices(letters[: rng.choice([26, 62])], k=rng.randint(16, 64)))
        assert parse_source(f"rtsp://c/live/{token}").shown == "rtsp://c/live/***"
    paths = "h264Preview_01_main Streaming/Channels/101 axis-media/media.amp cgi-bin/videostream.cgi"
    paths += (
        " nphMotionJpeg SnapshotJPEG MediaInput/h264 front_door_camera_sub Front%20Door%20Left/index.m3u8"
    )
    for path in paths.split():
        assert parse_source(f"http://c/{path}").shown == f"http://c/{path}"


@pytest.mark.parametrize("login", ["other:pa/ss@word", "other:pa?ss", "other:p#/x"])
def test_a_url_with_two_possible_hosts_is_refused(login):
    with pytest.raises(ValueError, match="ambiguous"):
        parse_source(f"rtsp://{login}@127.0.0.1:554/a@b")


def test_a_secret_in_the_path_can_be_given_as_the_password():
    source = replace(parse_source("rtsps://c.example:7441/{password}"), password="Q/Q")
    assert source.secret_url == "rtsps://c.example:7441/Q%2FQ" and "Q" not in source.shown
    put_back = with_stored_secrets(parse_source(source.shown), source)
    assert put_back == source
    with pytest.raises(InputError, match="needs a password"):
        _ = parse_source(source.shown).secret_url


def rtmp_login(password):
    """Returns True if a server that asks for Adobe's login gets proof of this password, or else why not."""

    def md5(text):
        return base64.b64encode(hashlib.md5(text.encode()).digest()).decode()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"\3" + bytes(1536) + self.rfile.read(1537)[1:])
            size = int.from_bytes(self.rfile.read(1536 + 12)[-8:-5])
            chunks = self.rfile.read(size + (size - 1) // 128)
            connect = b"".join(chunks[at : at + 128] for at in range(0, len(chunks), 129)).decode("latin-1")
            asks = (
                "?reason=needauth&user=cam&salt=S&challenge=C" if "user=" in connect else "code=403 need auth"
            )
            if proof := re.search(r"challenge=(\w+)&response=([\w+/]+==)", connect):
                proofs.append(proof[2] == md5(md5(f"camS{password}") + "C" + proof[1]))
                return
            text = f"authmod=adobe {asks}".encode()
            body = b"\2\0\6_error\0" + struct.pack(">d", 1) + b"\5\3\0\x0bdescription\2"
            body += struct.pack(">H", len(text)) + text + b"\0\0\x09"
            self.wfile.write(b"\3\0\0\0" + len(body).to_bytes(3) + b"\x14" + bytes(4) + body)

    proofs = []
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        (status,) = take(f"rtmp://cam:{quote(password, safe='')}@127.0.0.1:{server.server_address[1]}/a/b", 1)
        server.shutdown()
    return proofs == [True] or status.reason


def test_an_rtmp_password_arrives_as_typed_or_the_cause_is_named():
    assert rtmp_login("a@b:c%20+ é") is True
    assert "cannot hold / ? or #" in rtmp_login("a@b:c/d")


@pytest.mark.parametrize(
    ("text", "scheme"),
    [
        ("clip.mp4", "file"),
        ("file:///a%20b.mp4", "file"),
        ("concat:a|b", "file"),
        ("/dev/video2", "device"),
        ("camera:0", "device"),
        (" Camera: FaceTime HD", "device"),
        ("./camera:0", "file"),
    ],
)
def test_local_sources(text, scheme):
    assert (parse_source(text).scheme, parse_source(text).is_network) == (scheme, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("camera:", "as in camera:0"),
        ("camera:QQ@c.example/live", "its scheme"),
        ("a:QQ@" + "x" * 999, "its scheme"),
        ("ftp://a:QQ@c.example/", "must start with one of"),
        ("a:QQ@c.example/live", "its scheme"),
        ("rtsp://a:QQ", "no valid host"),
        ("rtsp://c.example:99999/", "no valid host"),
        ("http://c.example/a\r\nX: QQ", "control characters"),
    ],
)
def test_what_is_no_source(text, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        parse_source(text)
    assert "QQ" not in str(refusal.value)
