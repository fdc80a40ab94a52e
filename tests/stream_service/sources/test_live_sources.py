import base64
import io
import json
import threading
import time
from contextlib import closing
from itertools import count, islice, pairwise, takewhile
from types import SimpleNamespace

import av
import numpy as np
import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import playback
from stream_service.sources.address import parse_source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.on_demand import OnDemandDecoder
from stream_service.sources.playback import Playback
from stream_service.sources.reader import follow
from tests.support.cameras import NoWaiting, http_camera, multipart, take
from tests.support.network import free_port
from tests.support.pictures import QUARTERS, encode, flat, looks_like, write_clip
from tests.support.service import vlmstream


@pytest.fixture
def playlist(tmp_path):
    pictures = [flat(2 * index) for index in range(100)]
    write_clip(tmp_path / "live.m3u8", pictures, 25, options={"hls_time": "1", "hls_list_size": "0"})
    with http_camera(
        lambda request: ("application/x-mpegurl", (tmp_path / request.path[1:]).read_bytes())
    ) as url:
        yield f"{url}/live.m3u8"


@pytest.mark.parametrize(("format", "path"), [("JPEG", "/a.jpg"), ("JPEG", "/cgi?password=x"), ("PNG", "/a")])
def test_a_still_picture_is_polled(format, path):
    levels, paths, stop = count(0, 50), set(), NoWaiting()

    def respond(request):
        paths.add(request.path)
        return f"image/{format.lower()}", encode(flat(next(levels)), format)

    with http_camera(respond) as url:
        frames = take(url + path, 4, stop=stop, poll_s=600)
    assert [(frame.index, frame.image.load()[0, 0, 0]) for frame in frames] == [(n, 50 * n) for n in range(4)]
    assert paths == {path} and stop.waits == pytest.approx([600] * 3, abs=100)


@pytest.mark.parametrize("as_stream", [False, True], ids=["still", "mjpeg"])
def test_all_eight_orientations_are_upright(footage, as_stream):
    photos = [photo.read_bytes() for photo in sorted(footage.glob("orientation/*.jpg"))]
    waiting = iter(photos)
    with http_camera(lambda _: multipart(photos) if as_stream else ("image/jpeg", next(waiting))) as url:
        first, *others = [frame.image.load() for frame in take(url, 8)]
    assert first.shape[1] > first.shape[0] and all(looks_like(other, first) for other in others)


def test_mjpeg_behind_a_login_with_a_bad_frame_and_a_new_size():
    pictures, large = [encode(QUARTERS, "JPEG")] * 3, QUARTERS.repeat(2, 0)
    login = "Basic " + base64.b64encode(b"cam:a@b#c/d?e+%20").decode()

    def respond(request):
        is_known = request.headers["Authorization"] == login
        return multipart([*pictures, b"junk", encode(large, "JPEG")]) if is_known else 401

    with http_camera(respond) as url:
        *frames, offline, again = take(url.replace("//", "//cam:a%40b%23c%2Fd%3Fe%2B%2520@"), 6)
        (refused,) = take(url.replace("//", "//cam:wrong@"), 1)
    assert [frame.index for frame in [*frames, again]] == [0, 1, 2, 4, 0]
    assert looks_like(frames[0].image.load(), QUARTERS) and looks_like(frames[-1].image.load(), large)
    assert offline.state == "offline" and "closed" in offline.reason
    assert refused == Status("offline", "the login was refused: check the username and password")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (404, "check the path"),
        (403, "forbidden"),
        (500, "fault of its own"),
        (("text/html", b"<p>"), "no video"),
    ],
)
def test_a_reason_that_a_person_can_act_on(reply, cause):
    with http_camera(lambda _: reply) as url:
        (status,) = take(f"{url}/?password=secret", 1)
    assert cause in status.reason and "secret" not in status.reason


def test_retries_back_off_and_go_on():
    stop = NoWaiting()
    items = take(f"rtsp://127.0.0.1:{free_port()}/", 12, stop=stop)
    assert all("refused: check the address and port" in status.reason for status in items)
    assert all(later > earlier for earlier, later in pairwise(stop.waits[:6]))
    assert stop.waits[0] <= 0.5 and all(12 <= wait <= 15 for wait in stop.waits[5:])


def test_a_stalled_stream_goes_offline():
    over = threading.Event()

    def two_and_then_silence():
        yield from [encode(QUARTERS, "JPEG")] * 60
        over.wait()

    with http_camera(lambda _: multipart(two_and_then_silence())) as url:
        *_, status = take(url, 61, stall_s=0.5)
        over.set()
    assert status.state == "offline"


def test_a_playlist_that_ends_under_watch(playlist):
    run = vlmstream("watch", playlist, "--fps", "0", "--yes-no", "Is it?", fake=True)
    assert run.returncode == 0 and [json.loads(line)["frame"] for line in run.stdout.splitlines()] == [
        *range(100)
    ]


def test_a_playlist_played_live_is_paced_and_ends(playlist):
    stop = NoWaiting()
    frames = take(playlist, 999, stop=stop)
    assert [frame.pts for frame in frames] == [index / 25 for index in range(100)]
    assert len(stop.waits) > 50 and not any(frame.can_wait for frame in frames)


@pytest.mark.parametrize("has_outage", [False, True])
def test_a_live_playlist_that_gains_its_end_is_not_replayed(playlist, tmp_path, has_outage):
    file = tmp_path / "live.m3u8"
    whole = file.read_text()
    file.write_text(whole[: whole.rindex("#EXTINF")])
    with closing(
        follow(parse_source(playlist), Limits(), NoWaiting(), live=True, retry_first_connection=True)
    ) as items:
        frames = [next(items)]
        if has_outage:
            file.write_text("The server is starting.")
            frames += takewhile(lambda item: isinstance(item, Frame), items)
        file.write_text(whole)
        frames += islice(items, 200)
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert has_outage or len(frames) == 75
    assert all(looks_like(frame.image.load(), flat(50 + 2 * frame.index), 3) for frame in frames)


@pytest.mark.parametrize("name", ["b{}", "c{}.php", "d{}.jpg"])
def test_a_playlists_segments_may_have_any_name(playlist, tmp_path, name):
    text = (tmp_path / "live.m3u8").read_text()
    for number in range(4):
        (tmp_path / f"live{number}.ts").rename(tmp_path / name.format(number))
        text = text.replace(f"live{number}.ts", name.format(number))
    (tmp_path / "live.m3u8").write_text(text)
    assert [frame.index for frame in take(playlist, 999)] == list(range(100))


def test_a_playlist_without_its_segments_names_the_cause(playlist, tmp_path):
    for segment in tmp_path.glob("*.ts"):
        segment.write_bytes(b"")
    assert "its segments" in take(playlist, 1)[0].reason


def test_a_live_playlist_is_joined_near_its_end(playlist, tmp_path):
    (tmp_path / "live.m3u8").write_text((tmp_path / "live.m3u8").read_text().replace("#EXT-X-ENDLIST", ""))
    (frame,) = take(playlist, 1, live=False)
    assert looks_like(frame.image.load(), flat(100)) and not frame.can_wait


@pytest.mark.parametrize("kind", ["hls", "concat"])
def test_a_playlist_from_the_network_cannot_name_a_file(tmp_path, kind):
    clip = write_clip(tmp_path / "private.ts", [QUARTERS] * 10)
    hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile:{clip}\n#EXT-X-ENDLIST\n"
    text = hls if kind == "hls" else f"ffconcat version 1.0\nfile file:{clip}\n"
    with http_camera(lambda _: ("application/x-mpegurl", text.encode())) as url:
        assert take(f"{url}/a.m3u8", 1)[0].state == "offline"
    (tmp_path / "own.m3u8").write_text(hls)
    assert isinstance(take(str(tmp_path / "own.m3u8"), 1)[0], Frame)  # the same list is good from a file


def test_nothing_is_decoded_before_a_keyframe(tmp_path):
    pictures = [np.roll(QUARTERS, index, 1) for index in range(30)]
    clip = write_clip(tmp_path / "a.ts", pictures, codec="mpeg4").read_bytes()
    with http_camera(
        lambda _: ("video/mp2t", iter([clip[: 3 * 188], clip[len(clip) // 188 // 6 * 188 :]]))
    ) as url:
        waiting, frame = take(url, 2)
    assert "waits for a keyframe" in waiting.reason
    assert frame.index > 0 and looks_like(frame.image.load(), pictures[10], tolerance=12)


def test_a_reader_that_pauses_reports_its_lag_and_skips_to_a_keyframe(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [flat(index) for index in range(250)])
    with closing(
        follow(parse_source(str(clip)), Limits(), threading.Event(), live=True, retry_first_connection=True)
    ) as items:
        next(item for item in items if isinstance(item, Frame))
        time.sleep(1.6)
        behind, frame = next(items), next(items)
    assert behind.state == "live" and behind.lag_ms > 1000 and "skips to a keyframe" in behind.reason
    assert frame.index == 10 * frame.pts and frame.index in range(10, 250, 10)
    assert looks_like(frame.image.load(), flat(frame.index), 3)


def transport_stream(tmp_path, pictures, ticks_apart):
    """Returns a clip whose frames are stamped this many 90,000ths of a second apart."""
    clip, file = write_clip(tmp_path / "a.ts", pictures, keyframe_each=5, max_b_frames=0), io.BytesIO()
    with av.open(clip) as old, av.open(file, "w", format="mpegts") as new:
        track = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(packet for packet in old.demux() if packet.size):
            packet.stream, packet.pts, packet.dts = track, number * ticks_apart, number * ticks_apart
            new.mux(packet)
    return file.getvalue()


@pytest.fixture
def clock(monkeypatch):
    """Makes a tenth of a second pass at each packet, as for a camera of 10 frames a second."""
    now, packets = [0.0], Playback._packets

    def paced(playback):
        for packet in packets(playback):
            now[0] += 0.1
            yield packet

    monkeypatch.setattr(Playback, "_packets", paced)
    monkeypatch.setattr(playback, "time", SimpleNamespace(monotonic=lambda: now[0]))


@pytest.mark.parametrize("ticks_apart", [4, 4500], ids=["stuck", "half speed"])
def test_a_camera_with_a_slow_clock_goes_on_without_complaint(tmp_path, clock, ticks_apart):
    data = transport_stream(tmp_path, [flat(index) for index in range(150)], ticks_apart)
    with http_camera(lambda _: ("video/mp2t", iter([data]))) as url:
        frames = list(takewhile(lambda item: isinstance(item, Frame), take(url, 150)))
    assert len(frames) > 135 and frames[-1].index >= 148


@pytest.mark.parametrize(
    ("fault", "cause"), [("damage", "cannot be decoded"), ("no keyframe", "no keyframe")]
)
def test_a_camera_whose_packets_give_no_frames_is_not_live(tmp_path, clock, monkeypatch, fault, cause):
    keyframe_each = 5 if fault == "damage" else 20
    clip = write_clip(
        tmp_path / "a.ts", [flat(n) for n in range(60)], keyframe_each=keyframe_each, max_b_frames=0
    )
    push, numbers = OnDemandDecoder.push, count()

    def damaged(decoder, packet):
        if (number := next(numbers)) == 22 or (number > 22 and fault == "damage"):
            packet.update(b"\0\0\1\x41" + b"\xff" * (packet.size - 4))
        return push(decoder, packet)

    monkeypatch.setattr(OnDemandDecoder, "push", damaged)
    with http_camera(lambda _: ("video/mp2t", iter([clip.read_bytes()]))) as url:
        status = next(item for item in take(url, 30, stall_s=1) if isinstance(item, Status))
    assert status.state == "offline" and cause in status.reason


def test_an_absent_device_is_waited_for_unless_the_caller_is_impatient():
    assert [status.reason for status in take("/dev/video987", 2)] == [
        "cannot read /dev/video987: No such file or directory"
    ] * 2
    with pytest.raises(InputError, match="No such file"):
        next(follow(parse_source("/dev/video987"), Limits(), NoWaiting(), live=True))
