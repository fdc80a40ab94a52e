"""Runs a whole soak: one trial, or a search for the most streams that pass."""

import gc
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from stream_service.settings.model import Settings
from stream_service.soak.footage import Footage
from stream_service.soak.plan import Plan
from stream_service.soak.planting import Planter
from stream_service.soak.programs import own_service
from stream_service.soak.report import Figures, SearchStep, SoakReport, SoakVerdict, StreamSearch, figures_of
from stream_service.soak.rtsp import Cameras
from stream_service.soak.senders import Opener, socket_sender
from stream_service.soak.service import Service
from stream_service.soak.trial import ShowProgress, SoakTrial
from stream_service.soak.verdict import judge
from stream_service.soak.webrtc import peer_sender


async def run_soak(
    settings: Settings,
    plan: Plan,
    footage: Footage | Planter,
    *,
    url: str | None,
    video: Path | None,
    visitor: Path | None = None,
    find_max: bool,
    inform: Callable[[str], None],
    show: ShowProgress,
) -> SoakReport:
    runs: dict[int, tuple[Figures, SoakVerdict]] = {}
    async with AsyncExitStack() as cleanup:
        opener: Opener = socket_sender if plan.transport == "ws" else peer_sender
        if plan.transport == "rtsp":
            opener = Cameras(cleanup).sender
        key = settings.api_key.get_secret_value() if url and settings.api_key else None
        service = Service(url or await cleanup.enter_async_context(own_service(settings, inform)), key)
        await cleanup.enter_async_context(aclosing(service.http))
        facts = await service.facts(inform)
        gc.freeze()  # or a full collection would make frames late
        streams: int | None = plan.streams
        while streams:
            if isinstance(footage, Planter):
                show(f"{streams} at {plan.fps:g} a second: planting events", 0)
                each = await footage.footage(streams)
            else:
                each = [footage] * streams
            trial = SoakTrial(plan.model_copy(update={"streams": streams}), show)
            await trial.run(service, each, opener)
            figures = figures_of(trial)
            runs[streams] = figures, judge(plan, figures)
            passes = {count: not verdict.failures for count, (_, verdict) in runs.items()}
            if find_max:
                inform(f"{streams}: {'; '.join(runs[streams][1].failures.values()) or 'passed'}")
            streams = next_count(passes, settings.max_streams) if find_max else None

    most = max((count for count in runs if passes[count]), default=0)
    figures, verdict = runs[most or min(runs)]
    sent: dict[str, object] = {
        "video": video and video.name,
        "width": footage.size[0],
        "height": footage.size[1],
    }
    sent |= {"visitor": visitor and visitor.name, "min_answered": plan.least_answered}
    return SoakReport(
        passed=bool(most),
        judged_clock=plan.clock,
        service=facts,
        plan=plan.model_dump() | sent | {"streams": len(figures.streams), "queries": plan.written_queries},
        verdict=verdict,
        search=_search(plan, runs, most) if find_max else None,
        figures=figures,
    )


def next_count(passes: dict[int, bool], limit: int) -> int | None:
    """Returns the next number of streams to try: it doubles until one fails, and then halves the gap."""
    passed = max((count for count in passes if passes[count]), default=0)
    failed = min((count for count in passes if not passes[count]), default=None)
    count = min(2 * passed, limit) if failed is None else (passed + failed) // 2
    return count if count > passed else None


def _search(plan: Plan, runs: dict[int, tuple[Figures, SoakVerdict]], most: int) -> StreamSearch:
    steps = []
    for count, (figures, verdict) in runs.items():
        spread = figures.latency_ms[plan.clock]
        p99, seen = spread.p99 if spread else None, figures.events.visits.share if figures.events else None
        steps.append(SearchStep(count, list(verdict.failures), p99, figures.worst_answered, seen))
    bottleneck = runs[most + 1][1].bottleneck if most + 1 in runs else None
    return StreamSearch(most, bottleneck or "the limit max_streams", steps)
