"""Steps that the page's tests share."""

import json
import re
import threading
from contextlib import contextmanager, suppress

from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect
from websockets import ConnectionClosed

from tests.support.pictures import encode, flat
from tests.support.waiting import wait_for

PERSON = {"id": "person", "kind": "yes_no", "prompt": "Is there a person in this image?"}


def open_live(page, server):
    """Opens the live view on the camera, and waits for an answer. WebRTC would cost an ingest worker."""
    page.goto(f"{server.url}/?transport=websocket#live")
    expect(page.locator("#latency")).to_contain_text("from camera to answer")


def choose_kind(page, kind):
    page.locator("fieldset").get_by_text(kind).click()


def add_question(page, words, kind="Yes or no"):
    page.get_by_role("button", name="Add a question").click()
    choose_kind(page, kind)
    page.locator("#question").fill(words)
    page.locator("#question").press("Enter")


def card(page, words):
    return page.locator("#cards li", has=page.locator(".question", has_text=words))


def on_picture(page, x, y):
    picture = page.locator("#picture").bounding_box()
    return picture["x"] + x * picture["width"], picture["y"] + y * picture["height"]


def drag(page, start, end):
    page.mouse.move(*on_picture(page, *start))
    page.mouse.down()
    page.mouse.move(*on_picture(page, *end), steps=3)
    page.mouse.up()


def drag_by_finger(page, start, end):
    device = page.context.new_cdp_session(page)
    for kind, at in [("touchStart", start), ("touchMove", end), ("touchEnd", None)]:
        points = [dict(zip("xy", on_picture(page, *at), strict=True))] if at else []
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def own_stream(server):
    """Returns the live stream that a page is sending, or an empty one."""
    streams = (s for s in server.streams() if s["id"].startswith("page-") and s["state"] == "live")
    return next(streams, {"queries": []})


def prompts(stream):
    return [query.get("prompt") for query in stream["queries"]]


def until(page, condition):
    """Like `wait_for`, but lets Playwright serve the page's routes and dialogs meanwhile."""
    return wait_for(lambda: page.wait_for_timeout(30) or condition())


def edit_replies(page, url, change):
    """Gives the page `change(json)` in place of each reply to a GET of these URLs."""

    def answer(route):
        with suppress(PlaywrightError):  # the page has closed
            if route.request.method != "GET" or not (reply := route.fetch()).ok:
                route.fallback()
            else:
                route.fulfill(response=reply, json=change(reply.json()))

    page.route(url, answer)


def edit_results(page, **changes):
    """Gives the page's sockets each result with these fields changed."""

    def connect(socket):
        def forward(message):
            event = json.loads(message)
            socket.send(json.dumps(event | changes if event["type"] == "result" else event))

        socket.connect_to_server().on_message(forward)

    page.route_web_socket(re.compile("/ws"), connect)


def has_no_sideways_scroll(page):
    page.set_viewport_size({"width": 340, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@contextmanager
def sending(server, stream, level=230, pictures=None, format="PNG"):
    """Pushes five frames a second to a stream: these pictures, or else one of this brightness."""

    def send():
        with suppress(ConnectionClosed):
            while not is_over.is_set():
                socket.send(encode(flat(level) if pictures is None else next(pictures), format))
                is_over.wait(0.2)

    is_over = threading.Event()
    with server.socket(stream) as socket:
        (thread := threading.Thread(target=send)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
