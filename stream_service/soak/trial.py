"""One run at one number of streams: connect, warm up, measure, and wait for the last answers."""

import asyncio
import secrets
import time
from collections.abc import Callable

from stream_service.soak.camera import SimulatedCamera
from stream_service.soak.footage import Footage
from stream_service.soak.plan import Plan
from stream_service.soak.senders import Opener
from stream_service.soak.service import MetricsSample, Service
from stream_service.soak.tally import Tally
from stream_service.tasks import first_to_end

ShowProgress = Callable[[str, float], None]  # what is going on, and the share of it that is done

_LEAST_WARMUP_S, _LONGEST_WARMUP_S = 3.0, 30.0
_LAST_ANSWERS_S = 5.0
_POLL_S = 0.25


class SoakTrial:
    def __init__(self, plan: Plan, show: ShowProgress) -> None:
        self.plan, self.tally, self._show = plan, Tally(plan), show
        name = f"soak-{secrets.token_hex(3)}"
        self.cameras = [SimulatedCamera(f"{name}-{n + 1}", n, plan, self.tally) for n in range(plan.streams)]
        self.samples: list[MetricsSample] = []
        self.own_cpu = 0.0  # in cores

    async def run(self, service: Service, footage: list[Footage], open_sender: Opener) -> None:
        """Runs the trial with each camera's footage. It ends when a stream is lost, as it then fails."""
        sending = [c.run(service, own, open_sender) for c, own in zip(self.cameras, footage, strict=True)]
        await first_to_end(*sending, self._run_stages(service))

    async def _run_stages(self, service: Service) -> None:
        plan, tally, streams = self.plan, self.tally, [camera.tally for camera in self.cameras]
        try:
            await self._wait("connecting", float("inf"), lambda: all(stream.sent for stream in streams))
            if plan.warmup is None:
                await self._wait("warming up", _LONGEST_WARMUP_S, lambda: all(s.has_begun for s in streams))
            await self._wait("warming up", _LEAST_WARMUP_S if plan.warmup is None else plan.warmup)
            tally.start, cpu_seconds = time.monotonic(), time.process_time()
            tally.end = tally.start + plan.duration
            await first_to_end(self._wait("measuring", plan.duration), self._read_metrics(service))
            self.own_cpu = (time.process_time() - cpu_seconds) / plan.duration
            patience = _LAST_ANSWERS_S + 2 * plan.longest_gap_s + (plan.p99_ms or 0) / 1e3
            patience += plan.events.event_every / 2 if plan.events else 0  # the last one may still be in view
            await self._wait("finishing", patience, lambda: all(c.is_complete for c in self.cameras))
        finally:
            tally.end = min(tally.end, now := time.monotonic())
            for stream in streams:
                stream.close(now)

    async def _wait(self, stage: str, seconds: float, is_over: Callable[[], bool] = lambda: False) -> None:
        started = time.monotonic()
        while not is_over() and (passed := time.monotonic() - started) < seconds:
            self._show(f"{self.plan.streams} at {self.plan.fps:g} a second: {stage}", passed / seconds)
            await asyncio.sleep(min(_POLL_S, seconds - passed))

    async def _read_metrics(self, service: Service) -> None:
        while True:
            if sample := await service.sample():
                self.samples.append(sample)
            since = time.monotonic() - self.tally.start
            await asyncio.sleep(self.tally.interval_s - since % self.tally.interval_s)
