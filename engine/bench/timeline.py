"""Draws a few decoding steps of each mode as an SVG picture."""

from collections.abc import Iterator, Mapping
from html import escape

from engine.bench.trace import Span, TracedStep

_STEPS = 5
_LEFT, _WIDTH, _LANE = 130, 760, 26
_COLOURS = {"launch": "#2f6fde", "commit": "#c9d0d5", "finalize": "#8e44ad"}
_COLOURS |= {"forward": "#0b9a7f", "sample": "#e8a013"}


def draw_timelines(traces: Mapping[str, list[TracedStep]], title: str) -> str:
    windows = {mode: _window(steps) for mode, steps in traces.items()}
    seconds = max(span.end for spans in windows.values() for span in spans)
    shapes, bottom = [_text(10, 22, title)], 40
    for mode, spans in windows.items():
        for on_device, lane in enumerate(["host", "device"]):
            shapes.append(_text(10, bottom + 17, f"{mode}: {lane}"))
            shapes += _bars([span for span in spans if span.on_device == on_device], bottom, _WIDTH / seconds)
            bottom += _LANE + 2
        bottom += 16
    shapes += [_text(_LEFT, bottom, "0"), _text(_LEFT + _WIDTH - 56, bottom, f"{seconds * 1e3:.4g} ms")]
    for index, (name, colour) in enumerate(_COLOURS.items()):
        left = _LEFT + 130 * index
        shapes += [_rectangle(left, bottom + 14, 14, 14, colour), _text(left + 20, bottom + 26, name)]
    size = (_LEFT + _WIDTH + 10, bottom + 40)
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head.format(*size), _rectangle(0, 0, *size, "#fff"), *shapes, "</svg>\n"])


def _window(steps: list[TracedStep]) -> list[Span]:
    """Returns the spans of a few steps in the middle of decoding, timed from the first one's forward."""
    decoding = [step for step in steps if step.rows == max(other.rows for other in steps)]
    chosen = decoding[max(len(decoding) - _STEPS, 0) // 2 :][:_STEPS]
    on_device = [span for step in chosen for span in step.spans if span.on_device]
    start, end = on_device[0].start, on_device[-1].end
    within = (span for step in steps for span in step.spans if span.end > start and span.start < end)
    return [s._replace(start=max(s.start, start) - start, end=min(s.end, end) - start) for s in within]


def _bars(spans: list[Span], top: int, scale: float) -> Iterator[str]:
    for span in sorted(spans, key=lambda span: span.start - span.end):  # the short ones on top
        width = max((span.end - span.start) * scale, 1.5)
        yield _rectangle(_LEFT + span.start * scale, top, width, _LANE, _COLOURS[span.name])


def _rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, words: str) -> str:
    return f'<text x="{x}" y="{y}">{escape(words)}</text>'
