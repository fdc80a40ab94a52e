"""A schema that is costly to compile is refused on every route, and holds up nothing meanwhile."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from tests.support.pictures import encode, flat
from tests.support.schemas import all_of_any_ofs
from tests.support.service import next_event, set_queries
from tests.support.waiting import wait_for

QUERY = {"kind": "json", "prompt": "What?", "schema": all_of_any_ofs()}
FORMAT = {"type": "json_schema", "json_schema": {"schema": QUERY["schema"]}}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "response_format": FORMAT}


@contextmanager
def compiler_paused(server):
    """The service must have been given a schema, and none that was too costly since."""
    children = psutil.Process(server.process.pid).children()
    (compiler,) = (child for child in children if "schema_trial" in " ".join(child.cmdline()))
    compiler.suspend()
    try:
        yield
    finally:
        compiler.resume()


def test_an_edit_holds_although_its_socket_closes_before_its_schema_is_compiled(server):
    before, after = (QUERY | {"id": "q", "schema": {"const": word}} for word in ("before", "after"))
    with server.socket("left") as sender:
        set_queries(sender, before)
        wait_for(lambda: server.stream("left").get("queries"))
        with compiler_paused(server):
            with server.socket("left") as editor:
                set_queries(editor, after)
            for frame in range(3):  # these results cannot be sent to the editor
                sender.send(encode(flat(50 * frame)))
                next_event(sender, "result")
        wait_for(lambda: server.stream("left")["queries"] == [after])


def test_a_stream_is_answered_while_schemas_wait_for_the_compiler(server):
    def refusal(method, route, body):
        return server.http.request(method, f"/v1/{route}", json=body).json()["error"]

    cheap = QUERY | {"schema": {"const": "starts the compiler"}}
    with (
        server.put("costly", queries=[cheap]),
        server.socket("costly") as editor,
        server.socket("quiet") as quiet,
        ThreadPoolExecutor() as pool,
    ):
        with compiler_paused(server):
            set_queries(editor, QUERY)
            waiting = [
                pool.submit(refusal, "PUT", "streams/costly", {"queries": [QUERY]}),
                pool.submit(refusal, "PUT", "streams/costly/queries/q", QUERY),
                pool.submit(refusal, "POST", "chat/completions", CHAT),
            ]
            set_queries(quiet, {"kind": "yes_no", "prompt": "Is it?"})
            for frame in range(10):
                quiet.send(encode(flat(20 * frame)))
                assert next_event(quiet, "result")["frame"] == frame
            assert not any(reply.done() for reply in waiting)
        for error in [next_event(editor, "error"), *(reply.result() for reply in waiting)]:
            assert error["code"] == "limit_exceeded" and "500 ms (max_schema_ms)" in error["message"]
        assert server.stream("costly")["queries"] == [{"id": "json", **cheap}]
    assert "panic" not in server.log.read_text()
