from contextlib import ExitStack, closing

import pytest

from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.storage.database import Store
from stream_service.streams.manager import Hub
from tests.support.hand_driven import INFO, HandDrivenEngine, ask


@pytest.fixture
def detector():
    return HandDrivenEngine(None)


@pytest.fixture
def engine(request):
    return HandDrivenEngine(getattr(request, "param", INFO))


@pytest.fixture
def hub(engine, detector):
    return Hub(engine, detector, Ingest(Limits(), host="127.0.0.1", max_workers=1), Limits(max_streams=8))


@pytest.fixture
async def connect(hub):
    with ExitStack() as stack:

        def connect(stream, *prompts, **options):
            connection = stack.enter_context(hub.connect(stream))
            if prompts:
                connection.set_queries([ask(prompt, **options) for prompt in prompts])
            return connection

        yield connect


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store
