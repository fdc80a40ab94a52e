import asyncio
import gc
import threading
import weakref

import pytest

from stream_service.sources import threads
from stream_service.sources.threads import in_thread
from tests.support.pictures import flat
from tests.support.waiting import until


async def test_work_runs_in_another_thread_and_its_error_comes_back():
    assert await in_thread(threading.get_ident) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        await in_thread(divmod, 1, 0)


async def test_work_that_is_cancelled_while_it_waits_never_runs(caplog):
    go, ran = threading.Event(), []
    running = [in_thread(go.wait) for _ in range(threads._THREADS)]
    in_thread(ran.append, "cancelled").cancel()
    running.pop().cancel()
    go.set()
    await asyncio.gather(*running, in_thread(ran.append, "wanted"))
    assert ran == ["wanted"] and not caplog.records


async def test_an_idle_thread_holds_no_frame():
    given = flat(0)
    gc.disable()
    try:
        references = [weakref.ref(given), weakref.ref(await in_thread(given.copy))]
        del given
        await until(lambda: all(reference() is None for reference in references))
    finally:
        gc.enable()
