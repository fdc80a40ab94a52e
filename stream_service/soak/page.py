"""A report as one HTML file, which loads nothing and runs nothing."""

import math
from html import escape

from stream_service.soak import summary
from stream_service.soak.report import SoakReport

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 800, 220, 60, 24, 14
_COLOURS = ("#0b9a7f", "#d9730d")
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
p { margin: 0.2rem 0 } h2 { margin: 1.5rem 0 0; font-size: 1.1rem }
.passed, .failed { margin: 1rem 0; padding: 0.5rem 1rem; border-left: 6px solid #0b9a7f; background: #8882 }
.failed { border-color: #d33 }
table { width: 100%; margin-top: 1.5rem; border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 0.15rem 0.5rem; border-bottom: 1px solid #8884; text-align: right; white-space: pre-wrap }
td:first-child, th:first-child { text-align: left }
svg text { fill: currentColor; font-size: 12px } svg line { stroke: #8884 }
svg path { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
"""

Series = list[float | None]


def to_html(report: SoakReport) -> str:
    timeline, plan = report.figures.timeline, report.plan
    target = plan["p99_ms"] if report.judged_clock == "sender" else None
    latency: dict[str, Series] = {"p50": [i.p50_ms for i in timeline], "p99": [i.p99_ms for i in timeline]}
    verdict = "passed" if report.passed else "failed"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vlmstream soak</title><style>{_STYLE}</style><h1>vlmstream soak</h1>",
        _paragraphs(summary.setting(report)),
        f'<div class="{verdict}">{_paragraphs(summary.outcome(report))}</div>',
        _paragraphs(summary.findings(report)),
        _table(summary.search(report)),
        _table(summary.events(report)),
        _table(summary.latencies(report)),
        _plot("Latency on the sender's clock, ms", latency, plan["duration"], target),
        _plot("Results a second", {"": [i.results_per_s for i in timeline]}, plan["duration"]),
        _plot("Resident memory, MB", {"": [i.memory_mb for i in timeline]}, plan["duration"]),
        _table(summary.streams(report)),
    ]
    return "\n".join(parts)


def _paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(table: summary.Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    return body and f"<table>{row('th', table.heads)}{body}</table>"


def _plot(title: str, series: dict[str, Series], seconds: float, target: float | None = None) -> str:
    highest = max(target or 0, *(value or 0 for values in series.values() for value in values)) or 1
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 4 * unit * factor >= highest)
    ticks = math.ceil(highest / step)

    def x(share: float) -> str:
        return f"{_LEFT + share * (_WIDTH - _LEFT - 2 * _MARGIN):.1f}"

    def y(value: float) -> str:
        return f"{_HEIGHT - _BOTTOM - value / (ticks * step) * (_HEIGHT - _BOTTOM - _MARGIN):.1f}"

    shapes, legend = [], []
    for level in (step * tick for tick in range(ticks + 1)):
        shapes.append(f'<line x1="{x(0)}" x2="{x(1)}" y1="{y(level)}" y2="{y(level)}"/>')
        shapes.append(f'<text x="{_LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{level:,g}</text>')
    for share in (0, 0.25, 0.5, 0.75, 1):
        shapes.append(
            f'<text x="{x(share)}" y="{_HEIGHT - 4}" text-anchor="middle">{share * seconds:g} s</text>'
        )
    if target:
        shapes.append(f'<path d="M{x(0)} {y(target)}H{x(1)}" stroke="#d33" stroke-dasharray="2 6"/>')
    for (name, values), colour in zip(series.items(), _COLOURS, strict=False):
        points = [f"{x((n + 0.5) / len(values))} {y(v)}" for n, v in enumerate(values) if v is not None]
        shapes += [f'<path d="M{"L".join(points)}h0" stroke="{colour}"/>'] * bool(points)
        legend += [f'<span style="color: {colour}">{name}</span>'] * bool(name)
    legend += ['<span style="color: #d33">target</span>'] * bool(target)
    return (
        f"<h2>{' · '.join([escape(title), *legend])}</h2>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(shapes)}</svg>"
    )
