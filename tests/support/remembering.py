"""Gives a service with fake models things to find."""

from tests.support.fake_models import scene
from tests.support.page import PERSON
from tests.support.pictures import encode
from tests.support.service import next_start, set_queries
from tests.support.waiting import wait_for


def search(server, text, **parameters):
    return (
        server.http.get("/v1/search", params={"text": text, **parameters})
        .raise_for_status()
        .json()["matches"]
    )


def show(server, stream, colour):
    """Sends a stream with `remember` its first frame, which is always a moment. Returns that as a match."""
    with server.socket(stream) as socket:
        socket.send(encode(scene(colour)))
        return wait_for(lambda: search(server, colour, stream=stream))[0]


def raise_alert(server, stream, colour):
    with server.socket(stream) as socket:
        set_queries(socket, PERSON | {"alert": {"equals": False}})
        socket.send(encode(scene(colour)))
        return next_start(socket)
