from unittest.mock import AsyncMock, Mock

import pytest

from stream_service.app.backend import Health
from stream_service.cluster.backend import ClusterBackend
from stream_service.cluster.launch import share_out
from stream_service.errors import InputError
from stream_service.limits import Limits

READY, STARTING = Health(info=object(), has_been_ready=True), Health()
RECOVERING = Health(has_been_ready=True)


@pytest.mark.parametrize(("second", "expected"), [(READY, [2, 2]), (STARTING, [2, 2]), (RECOVERING, [4, 0])])
async def test_new_streams_spread_while_a_replica_starts(second, expected):
    front = Mock(streams=Mock(summaries=dict.fromkeys("abcd")), alerts=Mock(unended=list))
    front.examples.by_stream = {}
    cluster = ClusterBackend([None, None], front, Limits())
    for link, health in zip(cluster._links, [READY, second], strict=True):
        link.is_running, link.health = True, health
        link.request = AsyncMock(return_value={})
    for name in "abcd":
        await cluster.put(name, None)
    assert [replica["streams"] for replica in cluster.replicas()] == expected
    assert cluster._least_loaded().health is READY  # for a call, or a stream that must move


async def test_a_sessions_calls_keep_to_one_replica_unless_that_is_lost_or_crowded():
    cluster = ClusterBackend([None] * 3, Mock(), Limits())
    for link in cluster._links:
        link.is_running, link.health = True, READY

    def homes():
        return [cluster._replica_for_call(str(session)) for session in range(99)]

    before, (first, second, _) = homes(), cluster._links
    first.inbox.calls = {0: None}
    assert homes() == before and len(set(before)) == 3
    first.inbox.calls, second.health = {0: None, 1: None}, RECOVERING
    assert set(homes()) == {cluster._links[2]}
    first.inbox.calls = {}
    assert all(new is old or old is second for old, new in zip(before, homes(), strict=True))


@pytest.mark.parametrize(
    ("nodes", "replicas", "device", "expected"),
    [
        (
            [{"CPU": 16, "GPU": 2}, {"CPU": 8, "GPU": 1}, {}],
            None,
            "auto",
            (3, {"num_gpus": 1, "num_cpus": 0}),
        ),
        ([{"CPU": 16, "GPU": 2}, {"CPU": 8}, {}], None, "cpu", (2, {"num_cpus": 8})),
        ([{"CPU": 16}, {"CPU": 6}], 4, "auto", (4, {"num_cpus": 5})),
        ([{"CPU": 2}], 3, "auto", (3, {"num_cpus": 0.66})),
        ([{"CPU": 2, "GPU": 1}], 2, "auto", "Ray has 1"),
        ([{"CPU": 2}], None, "cuda", "Ray has 0"),
    ],
)
def test_what_each_replica_asks_for(nodes, replicas, device, expected):
    try:
        assert share_out(nodes, replicas, device) == expected
    except InputError as error:
        assert expected in str(error)
