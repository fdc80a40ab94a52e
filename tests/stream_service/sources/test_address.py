import random
from urllib.parse import quote, unquote, urlsplit

import pytest

from stream_service.sources.address import parse_source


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
        ("http://c.example/door@2x.jpg", "http://c.example/door@2x.jpg"),
    ],
)
def test_secrets_elsewhere_are_sent_and_not_shown(url, shown):
    source = parse_source(url)
    assert (source.shown, unquote(source.secret_url)) == (shown, url) and "Q" not in repr(source)


@pytest.mark.parametrize(
    ("text", "scheme"),
    [("clip.mp4", "file"), ("file:///a%20b.mp4", "file"), ("concat:a|b", "file"), ("/dev/video2", "device")],
)
def test_local_sources(text, scheme):
    assert (parse_source(text).scheme, parse_source(text).is_network) == (scheme, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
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
