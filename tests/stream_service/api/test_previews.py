import json

from tests.support.pictures import QUARTERS, decode, encode, flat, looks_like
from tests.support.service import next_event, next_state
from tests.support.waiting import wait_for

PICTURE = QUARTERS.repeat(20, 0).repeat(30, 1)


def test_previews_are_small_and_tagged_and_a_snapshot_is_whole(server):
    with server.put("seen"), server.socket("seen", route="preview") as viewer:
        assert server.http.get("/v1/streams/seen/snapshot.jpg").status_code == 503
        with server.socket("seen") as sender:
            for frame, picture in enumerate([flat(9, 960, 1920), PICTURE]):
                sender.send(encode(picture))
                assert next_event(viewer, "preview")["frame"] == frame
                assert looks_like(decode(viewer.recv()), picture[::2, ::2])
            snapshot = server.http.get("/v1/streams/seen/snapshot.jpg")
            assert looks_like(decode(snapshot.content), PICTURE) and snapshot.headers["X-Frame"] == "1"
        next_state(viewer, "offline")
        assert server.http.get("/v1/streams/seen/snapshot.jpg").status_code == 503
        server.http.delete("/v1/streams/seen")
        assert [json.loads(message)["state"] for message in viewer] == ["ended"]


def test_a_viewer_makes_no_stream(server):
    with server.socket("absent", route="preview") as viewer:
        assert next_event(viewer, "error")["code"] == "not_found"
    assert server.http.get("/v1/streams/absent/snapshot.jpg").status_code == 404


def test_all_eight_orientations_are_upright(server, footage):
    shown = []
    with server.socket("turned") as sender:
        for count, photo in enumerate(sorted(footage.glob("orientation/*.jpg")), 1):
            sender.send(photo.read_bytes())
            wait_for(lambda count=count: server.stream("turned")["counters"]["frames_received"] == count)
            shown.append(server.snapshot("turned"))
    assert len(shown) == 8 and shown[0].shape[1] > shown[0].shape[0]
    assert all(looks_like(other, shown[0]) for other in shown)
