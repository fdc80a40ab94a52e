import pytest

from stream_service.streams.listeners import Listener, Listeners, LocalListener
from tests.support.hand_driven import frame, heard, node_over, prepared


class Recorder(Listener):
    def __init__(self):
        self.heard = []

    def on_result(self, event):
        self.heard.append(event["frame"])

    def on_summary(self, summary):
        self.heard.append("removed" if summary.is_removed else len(summary.config.queries))


def fail(*_):
    raise RuntimeError("a listener's own fault")


OF_LINKED_QUERIES = ["on_skip", "on_sighting", "on_crossing", "on_visit"]  # see test_linked_queries.py
OF_OTHERS = [*OF_LINKED_QUERIES, "on_onset", "on_unannounced", "on_change"]  # of clips, and of the history
HOOKS = [name for name in dir(LocalListener) if name.startswith("on_") and name not in OF_OTHERS]


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_listener_that_raises_is_logged_once_and_costs_no_one_else(engine, caplog, hook):
    recorder, broken = Recorder(), type("Broken", (LocalListener,), {hook: fail})()
    node = node_over(engine, None, None, None, Listeners(broken, recorder))
    with node.streams.connect("a") as camera:
        camera.set_queries([{"kind": "yes_no", "prompt": "Is it?", "alert": {}}])
        for index in range(3):
            camera.push(frame(index))
            await prepared()
            engine.answer(probability=0.9)
        camera.push(frame(3))
        await prepared()
        engine.restarts += 1
        engine.answer(error="it crashed")
        await camera.settled()
        events = [event["type"] for event in camera.events.take_all()]
    await prepared()
    assert (events.count("result"), events.count("alert")) == (3, 1)
    assert recorder.heard == [0, 1, 0, 1, 2, "removed"]
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [RuntimeError]


def test_only_overridden_hooks_are_subscribed():
    listeners = Listeners(Recorder())
    assert [hook for hook in HOOKS if listeners.wants(hook[3:])] == ["on_result", "on_summary"]


async def test_an_answer_that_cannot_be_made_a_result_costs_only_itself(engine, connect, caplog):
    (camera := connect("a")).set_queries([{"kind": "json", "prompt": "p", "schema": {"type": "integer"}}])
    for index, text in enumerate(["{", "7"]):
        camera.push(frame(index))
        await prepared()
        engine.answer(text=text)
    assert [result["value"] for result in heard(camera)] == [7]
    assert "an answer could not be delivered" in caplog.text
