from contextlib import ExitStack, closing

import pytest

from stream_service.limits import Limits
from stream_service.storage.database import Database
from tests.support.hand_driven import INFO, HandDrivenEngine, ask, node_over


@pytest.fixture
def detector():
    return HandDrivenEngine(None)


@pytest.fixture
def engine(request):
    return HandDrivenEngine(getattr(request, "param", INFO))


@pytest.fixture
def node(engine, detector):
    return node_over(engine, detector, Limits(max_streams=8))


@pytest.fixture
def streams(node):
    return node.streams


@pytest.fixture
async def connect(streams):
    with ExitStack() as stack:

        def connect(stream, *prompts, **options):
            connection = stack.enter_context(streams.connect(stream))
            if prompts:
                connection.set_queries([ask(prompt, **options) for prompt in prompts])
            return connection

        yield connect


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path)) as store:
        yield store
