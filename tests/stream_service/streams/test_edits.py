import random
from dataclasses import replace

import pytest

from stream_service.errors import InputError
from stream_service.sources.address import parse_source
from stream_service.streams.edits import with_stored_secrets


def filled(typed, stored):
    return with_stored_secrets(parse_source(typed), stored and parse_source(stored))


@pytest.mark.parametrize(
    ("stored", "typed", "expected"),
    [
        ("/a?user=u&password=p", "/b?user=***&password=***", "/b?user=u&password=p"),
        ("/a?user=u&password=p", "/a?password=%2A%2a%2A&channel=2&user=v", "/a?password=p&channel=2&user=v"),
        ("/a?k=1&k=2&TOKEN", "/b?k=3&k=***&***", "/b?k=3&k=2&TOKEN"),
        ("/a?password=", "/b?password=***", "/b?password="),
        (
            "/user=u_password=p_channel=1.sdp",
            "/user=u_password=***_channel=2.sdp",
            "/user=u_password=p_channel=2.sdp",
        ),
        ("/a?password=p", "/a?password=a***", "/a?password=a***"),
    ],
)
def test_a_mask_stands_for_the_stored_value(stored, typed, expected):
    assert filled(f"rtsp://cam{typed}", f"rtsp://cam{stored}").location == f"rtsp://cam{expected}"


@pytest.mark.parametrize("stored", [None, "rtsp://cam/a?user=u"])
@pytest.mark.parametrize("typed", ["/a?password=***", "/a?user=u&user=***", "/password=***", "/a?***"])
def test_a_mask_that_stands_for_nothing_is_refused(stored, typed):
    with pytest.raises(InputError, match="none is stored") as refusal:
        filled(f"rtsp://cam{typed}", stored)
    assert refusal.value.code == "bad_source"


def test_any_source_that_is_read_and_written_back_is_unchanged():
    rng = random.Random(0)
    for _ in range(300):
        fields = rng.choices(["a=1", "a=2", "channel=3", "x", "b=", "c=d=e", "p=%40"], k=rng.randrange(5))
        path = rng.choice(["", "/live", "/pwd=s3_channel=1", "/token=t"])
        stored = parse_source(f"rtsp://u:pw@cam{path}{'?' * bool(fields)}{'&'.join(fields)}")
        assert with_stored_secrets(replace(parse_source(stored.shown), username="u"), stored) == stored


def test_secrets_are_kept_from_a_new_host():
    stored = "rtsp://u:pw@cam/a?key=k"
    assert filled("rtsp://CAM/b", stored).password == "pw"
    for typed in ("rtsp://other/a", "rtsp://cam:8554/a", "rtsp://u:new@other/a?key=***"):
        with pytest.raises(InputError, match="the host has changed"):
            filled(typed, stored)
    assert filled("rtsp://u:new@other/a", stored).password == "new"
    assert filled("rtsp://other/a", "rtsp://cam/a").password is None
