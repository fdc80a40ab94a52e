"""The SDK's own client, as an agent uses the cameras."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.fake_models import scene
from tests.support.pictures import decode, encode, flat, looks_like
from tests.support.remembering import raise_alert
from tests.support.service import next_event, next_start, serving
from tests.support.waiting import wait_for

OWNER, VIEWER = "the owner's key", "the family's key"
PERSON = {"id": "person", "kind": "yes_no", "prompt": "Is there a person?", "alert": {"for_s": 0}}
WAIT = {"camera": "door", "question": "Is there a person?"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    env = {"VLMSTREAM_API_KEY": OWNER, "VLMSTREAM_VIEWER_KEY": VIEWER, "VLMSTREAM_MAX_CALLS": "1"}
    with serving(tmp_path_factory.mktemp("mcp") / "log", fake=True, key=OWNER, env=env) as server:
        yield server


@pytest.fixture
def door(service):
    with service.put("door", name="Front door", queries=[PERSON]), service.socket("door") as socket:
        socket.send(encode(flat(20)))
        next_event(socket, "result")
        yield socket


@asynccontextmanager
async def agent_of(server, key=OWNER, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), **options) as agent,
    ):
        yield agent


async def use(agent, tool, **arguments):
    """Returns a tool's fields, followed by its pictures."""
    reply = await agent.call_tool(tool, arguments)
    text, *images = reply.content
    assert not reply.is_error, text.text
    return json.loads(text.text), *(decode(base64.b64decode(image.data)) for image in images)


def status_of_a_call(server):
    return server.http.post("/v1/streams/door/ask", json={"kind": "caption"}).status_code


async def until_calls_get(server, status):
    await asyncio.to_thread(wait_for, lambda: status_of_a_call(server) == status)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_lists_looks_asks_and_waits_for_a_visitor(service, door, mode):
    async with agent_of(service, mode=mode) as agent:
        [listed] = await use(agent, "list_cameras")
        [camera] = listed["cameras"]
        assert (camera["name"], camera["answers"]["person"]["value"]) == ("Front door", False)
        _, picture = await use(agent, "look", camera="door")
        assert looks_like(picture, flat(20))
        [said] = await use(agent, "ask", camera="door", question="What is there?")
        assert said["value"] == "level 20"
        [missed] = await use(agent, "wait_until", **WAIT, timeout_s=0.5)
        assert missed["happened"] is False

        waiting = asyncio.create_task(use(agent, "wait_until", **WAIT))
        await asyncio.sleep(0.2)
        assert not waiting.done()
        door.send(encode(flat(220)))
        found, picture = await waiting
        assert found["happened"] and looks_like(picture, flat(220))
        alert = next_start(door)
        [recent] = await use(agent, "recent_alerts", camera="door", limit=1)
        assert [each["id"] for each in recent["alerts"]] == [alert["id"]]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_wait_counts_as_a_call_until_its_agent_leaves(service, door, mode):
    async def wait():
        async with agent_of(service, mode=mode) as agent:
            await use(agent, "wait_until", **WAIT, timeout_s=600)

    waiting = asyncio.create_task(wait())
    await asyncio.sleep(1)  # a call of ours at the same moment would take the only place
    await until_calls_get(service, 429)
    waiting.cancel()
    await asyncio.wait([waiting])
    await until_calls_get(service, 200)


async def test_a_viewers_agent_finds_an_alert_by_its_look(service):
    alert = await asyncio.to_thread(raise_alert, service, "shed", "blue")
    async with agent_of(service, VIEWER) as agent:
        found, picture = await use(agent, "search", text="a blue van", camera="shed")
        assert [match["alert"] for match in found["matches"]] == [alert["id"]]
        assert looks_like(picture, scene("blue"))
        assert await use(agent, "search", text="a green van") == ({"matches": [], "unindexed": 0},)


async def test_a_dead_camera_is_not_taken_for_a_quiet_one(service):
    with service.put("door"):
        async with agent_of(service) as agent:
            [outcome] = await use(agent, "wait_until", **WAIT, timeout_s=1)
    assert outcome["happened"] is False and "no frame has been sent" in outcome["unseen"]


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("look", {"camera": "attic"}, "attic"),
        ("wait_until", WAIT | {"question": "Who is at the door?"}, "yes"),
        ("wait_until", WAIT | {"timeout_s": 601}, "600"),
        ("search", {"text": " "}, "what to look for"),
        ("recent_alerts", {"since": "yesterday"}, "since"),
    ],
)
async def test_an_agent_reads_why_it_was_refused(service, door, tool, arguments, cause):
    async with agent_of(service) as agent:
        reply = await agent.call_tool(tool, arguments)
    assert reply.is_error and cause in reply.content[0].text


async def test_a_viewer_gets_only_the_tools_that_read(service, door):
    async with agent_of(service, VIEWER) as viewer, agent_of(service) as owner:
        theirs, all_of_them = [{tool.name for tool in (await a.list_tools()).tools} for a in (viewer, owner)]
        assert all_of_them - theirs == {"ask", "wait_until"}
        assert (await viewer.call_tool("ask", WAIT)).is_error
        await use(viewer, "look", camera="door")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "a.example"}, 403),
        ({"Origin": "http://a.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_the_key_the_host_the_origin_and_the_type_are_checked(service, headers, status):
    assert service.http.post("/mcp", json={}, headers=headers).status_code == status
