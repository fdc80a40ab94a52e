"""The soak against services that misbehave. A slow machine can only make these fail more surely."""

import asyncio
import json
import re
import time
from dataclasses import asdict
from pathlib import Path

import pytest

from stream_service.settings.model import Settings
from stream_service.soak import trial
from stream_service.soak.footage import prepare
from stream_service.soak.page import to_html
from stream_service.soak.plan import Plan
from stream_service.soak.run import run_soak
from tests.support.misbehaving import Conduct, misbehaving
from tests.support.service import vlmstream

QUERIES = [{"id": name, "kind": "yes_no", "prompt": "Is it?"} for name in ("a", "b")]
FAULTS = {
    "slow": (Conduct(delay_s=lambda _: 0.2), {"p99_ms": 150}, "p99"),
    "drops": (Conduct(answers=lambda frame: [frame] * bool(frame % 10)), {}, "answered"),
    "starves a stream": (Conduct(ignores="-2"), {"min_answered": 0.01}, "answered"),
    "starves a query": (Conduct(ignores="b"), {"min_answered": 0.01}, "answered"),
    "repeats itself": (Conduct(answers=lambda frame: [frame - frame % 2] * 2), {}, "answered"),
    "answers ahead": (Conduct(answers=lambda frame: [frame + 1000]), {}, "no_results"),
    "silent": (Conduct(answers=lambda _: []), {"min_answered": 1e-9}, "no_results"),
    "reuses": (Conduct(reused=True), {"min_answered": 1e-9}, "reused"),
    "queues": (Conduct(delay_s=lambda frame: frame / 30), {}, "latency_growth"),
    "leaks": (Conduct(leak_mb_s=20), {}, "memory_growth"),
    "hangs up": (Conduct(closes_at=30), {"min_answered": 1e-9}, "lost"),
    "stalls": (Conduct(stalls_at=20), {"p99_ms": 1500, "min_answered": 0.1}, "p99"),
}


async def soak(conduct, *, find_max=False, show=lambda *_: None, **options):
    plan = Plan(**{"streams": 2, "fps": 20, "duration": 4, "warmup": 0.2, "queries": QUERIES} | options)
    footage = prepare(None, (32, 32), plan, Settings())
    async with misbehaving(conduct) as url:
        return await run_soak(
            Settings(), plan, footage, url=url, video=None, find_max=find_max, inform=id, show=show
        )


@pytest.fixture(scope="module")
def reports():
    """Side by side, since each mostly waits."""
    cases = FAULTS | {"good": (Conduct(), {}), "no metrics": (Conduct(metrics=False), {})}

    async def run_all():
        return await asyncio.gather(*(soak(conduct, **options) for conduct, options, *_ in cases.values()))

    return dict(zip(cases, asyncio.run(run_all()), strict=True))


@pytest.mark.parametrize("fault", FAULTS)
def test_it_fails_for_the_right_reason(reports, fault):
    assert not reports[fault].passed and FAULTS[fault][2] in reports[fault].verdict.failures


def test_a_good_service_passes_with_every_due_frame_counted(reports):
    report = reports["good"]
    assert report.passed and report.verdict.failures == {}
    assert [(stream.frames_due, stream.answered) for stream in report.figures.streams] == [(80, 1.0)] * 2
    assert report.figures.results == report.figures.latency_ms["sender"].count == 320
    assert report.figures.free_share == 0.25 and "had not changed: 25.0%" in to_html(report)
    assert reports["silent"].figures.free_share is None
    assert "Memory was not judged" in reports["no metrics"].verdict.notes[-1]


def test_a_stall_shows_in_both_clocks_though_no_result_was_late(reports):
    latency = reports["stalls"].figures.latency_ms
    assert latency["sender"].count == 320 > latency["prefill"].count
    assert min(latency["sender"].p99, latency["server"].p99) > 1800 and latency["sender"].p90 > 1400


async def test_a_late_generator_says_so():
    report = await soak(Conduct(), duration=1, show=lambda *_: time.sleep(0.15))
    assert report.verdict.generator_limited and "The generator itself" in report.verdict.notes[0]


async def test_the_search_finds_the_most_streams_and_the_bottleneck(monkeypatch):
    monkeypatch.setattr(trial, "_POLL_S", 0.05)
    report = await soak(Conduct(capacity=5), find_max=True, duration=0.5, fps=10)
    assert [step.streams for step in report.search.steps] == [2, 4, 8, 6, 5]
    assert report.passed and report.search.max_streams == report.plan["streams"] == 5
    assert "the engine" in report.search.bottleneck
    schema = (Path(__file__).parents[3] / "docs/soak.md").read_text()
    written = asdict(report) | {"service": None, "plan": report.plan | {"queries": None}}
    assert {key for key in re.findall(r'"(\w+)":', json.dumps(written)) if f"`{key}`" not in schema} <= {
        "engine"
    }


def test_the_page_is_whole_and_its_text_stays_text(reports):
    for report in reports.values():
        page = to_html(report)
        assert page.count("<svg") == 3 and "&lt;b&gt;m" in page
        assert not re.search(r"<script|src=|href=|url\(|nan\b", page)


async def test_the_command_exits_with_3_and_still_writes_its_files(tmp_path):
    flags = ["--fps", 10, "--duration", 1, "--warmup", 0, "--json", "a.json", "--report", "a.html"]
    async with misbehaving(FAULTS["drops"][0]) as url:
        run = await asyncio.to_thread(vlmstream, "soak", "--url", url, *flags, cwd=tmp_path)
    assert run.returncode == 3 and "FAILED: the worst stream had 90.00%" in run.stdout
    assert json.loads((tmp_path / "a.json").read_text())["figures"]["worst_answered"] == 0.9
    assert "FAILED" in (tmp_path / "a.html").read_text()
