"""The commands and their flags. Each imports its own module when it runs, so that it starts quickly."""

import io
import logging
import os
import sys
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from engine import LoadError
from stream_service.cli.options import with_settings
from stream_service.cli.outcome import Exit, check_writable, inform
from stream_service.errors import InputError
from stream_service.limits import DEFAULT
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.load import load_queries
from stream_service.settings.model import Settings
from stream_service.validation import validate

_ASK_FOR_PERSON = {"kind": "yes_no", "prompt": "Is there a person in this image?"}
_TRACK_PEOPLE = {"kind": "detect", "prompt": "person", "track": True}
_VerifyTls = Annotated[
    bool | None,
    Option(
        "--verify-tls/--no-verify-tls", help="Check the source's certificate. Default: unless it is local."
    ),
]
_Json = Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also write JSON.")]
_Video = Annotated[Path | None, Option(metavar="FILE", help="A clip. Default: a made-up scene.")]
_Start = Annotated[str | None, Option(metavar="TIME", help="Seek to this time: seconds or h:mm:ss.")]
_End = Annotated[str | None, Option(metavar="TIME", help="Stop at this time of the recording.")]
_Rotate = Annotated[int, Option(metavar="DEGREES", help="Turn frames clockwise: 90, 180 or 270.")]
_Queries = Annotated[Path | None, Option(metavar="FILE", help="A YAML or JSON list of queries.")]
_Mask = Annotated[
    list[str] | None,
    Option(metavar="POINTS", help='A polygon to paint grey, as "0,0 0.2,0 0.2,0.4". May be repeated.'),
]
_Photos = Annotated[list[Path], Argument(help="Images to compare the answers on.")]
_Object = Annotated[str, Option("--object", metavar="NAME", help="What to ask about and find.")]

app = typer.Typer(
    help="A real-time video service for vision-language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _source(address: str, verify_tls: bool | None) -> dict[str, object]:
    return {"source": address} if verify_tls is None else {"source": address, "verify_tls": verify_tls}


@app.command()
@with_settings
def serve(
    settings: Settings,
    source: Annotated[
        list[str] | None, Option(metavar="URL", help="A camera, device or file to caption. May be repeated.")
    ] = None,
    verify_tls: _VerifyTls = None,
    host: Annotated[str | None, Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000. 0 takes any free port.")] = None,
    target_ms: Annotated[float | None, Option(help="The latency to size steps for. Default: 33.")] = None,
    lan: Annotated[bool | None, Option("--lan", help="Serve the network, with HTTPS and a key.")] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="For alerts, streams and keys.")] = None,
    no_auth: Annotated[bool | None, Option("--no-auth", help="Serve a network without a key.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run replicas on Ray. `local` starts one.")
    ] = None,
    replicas: Annotated[int | None, Option(metavar="N", help="Default: one a GPU, or else a node.")] = None,
) -> int:
    """Run the service and its page."""
    from stream_service.cli.serve import serve

    return serve(settings, [_source(address, verify_tls) for address in source or []])


def _rate(text: str) -> Fraction:
    from stream_service.watching.plan import parse_rate

    try:
        return parse_rate(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


_Fps = Annotated[
    Fraction | None,
    Option(parser=_rate, metavar="N", help="Frames a second of video; 0 is all. Default: 1, or 0 if live."),
]


def _with_min_score(written: list[Any], min_score: float) -> list[Any]:
    """Gives `--min-score` to the queries for boxes and points that have none of their own."""
    locating = [query for query in written if query["kind"] in ("detect", "point")]
    if not locating:
        raise InputError("bad_query", "--min-score is for boxes and points: add --detect NAME")
    if not 0 < min_score <= 1:
        raise InputError("bad_query", f"--min-score must be over 0 and at most 1, not {min_score:g}")
    return [q | {"min_score": q.get("min_score") or min_score} if q in locating else q for q in written]


@app.command()
@with_settings
def watch(
    settings: Settings,
    source: Annotated[str, Argument(help="A video, an image, a folder of images, a URL or camera:0.")],
    caption: Annotated[bool, Option("--caption", help="Describe each frame. The default query.")] = False,
    ask: Annotated[list[str] | None, Option(metavar="TEXT", help="A question. May be repeated.")] = None,
    yes_no: Annotated[list[str] | None, Option(metavar="TEXT", help="A yes/no question. Likewise.")] = None,
    detect: Annotated[list[str] | None, Option(metavar="NAME", help="An object to box. Likewise.")] = None,
    track: Annotated[bool, Option("--track", help="Follow each --detect's objects in every frame.")] = False,
    min_score: Annotated[
        float | None, Option(metavar="P", help="The least score of a box to report.")
    ] = None,
    queries: _Queries = None,
    fps: _Fps = None,
    start: _Start = None,
    end: _End = None,
    spans: Annotated[
        bool, Option("--spans", help="Print when each answer held, and not each result.")
    ] = False,
    live: Annotated[bool, Option("--live", help="Play a recording like a camera.")] = False,
    rotate: _Rotate = 0,
    verify_tls: _VerifyTls = None,
    mask: _Mask = None,
    change_gate: Annotated[
        bool | None,
        Option(
            "--change-gate/--no-change-gate",
            help="Repeat answers while nothing changes. Default: if live, with a remote model.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="VIDEO", dir_okay=False, help="Also write the frames, with the answers drawn."),
    ] = None,
    snapshots: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Write each alert's frame here.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Also write the results as CSV.")
    ] = None,
    visits: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Also write each object's visit as CSV.")
    ] = None,
) -> int:
    """Answer queries on one source, as JSON Lines."""
    from stream_service.cli.watch import print_events

    written = load_queries(queries) if queries else []
    written += [{"kind": "caption"}] * caption
    written += [{"kind": "ask", "prompt": prompt} for prompt in ask or []]
    written += [{"kind": "yes_no", "prompt": prompt} for prompt in yes_no or []]
    written += [{"kind": "detect", "prompt": name, "track": track or None} for name in detect or []]
    if track and not detect:
        raise InputError("bad_query", "--track is for --detect NAME; in a file, give a query `track: true`")
    if queries and not written:
        raise InputError("bad_query", f"{queries} holds no queries")
    if min_score is not None:
        written = _with_min_score(written, min_score)
    return print_events(
        source,
        written or None,
        config=settings,
        fps=fps,
        start=start,
        end=end,
        spans=spans,
        live=live,
        rotate=rotate,
        mask=mask,
        verify_tls=verify_tls,
        change_gate=change_gate,
        out=out,
        snapshots=snapshots,
        csv=csv,
        visits=visits,
    )


@app.command()
@with_settings
def bench(
    settings: Settings,
    json: _Json = None,
    repeats: Annotated[int, Option(min=1, help="Timed runs of each workload.")] = 3,
    video: _Video = None,
    frames: Annotated[int, Option(min=1, max=1000, help="How many of its frames to time.")] = 30,
    timeline: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also draw an SVG.")] = None,
    of_host: Annotated[bool, Option("--host", help="Instead, time the host's work for a frame.")] = False,
) -> int:
    """Time the pipelined loop, the blocking loop and transformers."""
    if settings.model_configs[DEFAULT].runner != "engine":
        raise InputError("bad_settings", "bench times the engine; time another runner with `vlmstream soak`")
    if of_host and timeline:
        raise InputError("bad_settings", "--timeline draws a device's work, and --host has none: drop one")
    check_writable(json, timeline)
    if of_host:
        from stream_service.cli.bench_host import bench_host

        return bench_host(settings, video, json)
    from engine.bench.run import run_bench

    report = run_bench(settings.engine, repeats, inform, video, frames)
    print(report.to_table())
    report.write(json, timeline)
    return Exit.DONE


def _event_option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel="Events")


@app.command()
@with_settings
def soak(
    settings: Settings,
    url: Annotated[str | None, Option(help="A running service. Default: start one.")] = None,
    streams: Annotated[int, Option(metavar="N", help="How many cameras.")] = 1,
    fps: Annotated[float, Option(metavar="F", help="Frames a second from each.")] = 30,
    duration: Annotated[float, Option(metavar="SECONDS", help="How long to measure.")] = 60,
    warmup: Annotated[
        float | None, Option(metavar="SECONDS", help="Default: until 3 s after all have an answer.")
    ] = None,
    transport: Annotated[str, Option(metavar="ws|webrtc|rtsp", help="rtsp needs mediamtx.")] = "ws",
    video: _Video = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Default: the clip's own, or 640x480.")] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="Default: one yes/no.")] = None,
    tracks: Annotated[bool, Option("--tracks", help="Time `tracks` events, in place of results.")] = False,
    p99_ms: Annotated[float | None, Option(metavar="MS", help="Fail if p99 is over this.")] = None,
    min_answered: Annotated[
        float | None,
        Option(help="Fail if a stream has a smaller share answered. Default: 0.99, or none with --events."),
    ] = None,
    events: Annotated[
        bool, Option("--events", help="Plant visits, and count those seen.", rich_help_panel="Events")
    ] = False,
    motion: Annotated[
        str | None, _event_option("NAME", "foliage, rain, exposure, none, or mixed (the default).")
    ] = None,
    visitor: Annotated[
        Path | None, _event_option("FILE", "An image, or a clip that starts empty. Default: drawn.")
    ] = None,
    visitor_height: Annotated[float | None, _event_option("SHARE", "Of the frame's. Default: 0.7.")] = None,
    visit_s: Annotated[float | None, _event_option("SECONDS", "A visit's length. Default: 0.5.")] = None,
    event_every: Annotated[float | None, _event_option("SECONDS", "On each camera. Default: 20.")] = None,
    lasting: Annotated[
        float | None, _event_option("SHARE", "Events that last half of that. Default: 0.25.")
    ] = None,
    min_seen: Annotated[
        float | None, _event_option("SHARE", "Fail if fewer are seen. Default: 0.95.")
    ] = None,
    find_max: Annotated[bool, Option("--find-max", help="Search for the most streams that pass.")] = False,
    target_ms: Annotated[float | None, Option(help="For the service that it starts. Default: 33.")] = None,
    json: _Json = None,
    report: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also write HTML.")] = None,
) -> int:
    """Send video on a fixed schedule, and judge latency, delivery and memory."""
    from stream_service.cli.soak import soak
    from stream_service.soak.plan import Plan

    written = load_queries(queries) if queries else [_TRACK_PEOPLE if tracks else _ASK_FOR_PERSON]
    asked = [query.written for query in parse_stream({"queries": written}, settings).queries]
    sending = {"streams": streams, "fps": fps, "duration": duration, "warmup": warmup, "transport": transport}
    demands = {"queries": asked, "p99_ms": p99_ms, "min_answered": min_answered, "tracks": tracks}
    planted = {"motion": motion, "visitor_height": visitor_height, "visit_s": visit_s, "lasting": lasting}
    planted |= {"event_every": event_every, "min_seen": min_seen}
    given = {name: value for name, value in planted.items() if value is not None}
    if not events and (stray := next(iter(given), visitor and "visitor")):
        raise InputError("bad_settings", f"--{stray.replace('_', '-')} needs --events")
    plan = validate(Plan, sending | demands | {"events": given if events else None}, "bad_settings")
    return soak(
        settings,
        plan,
        url=url,
        video=video,
        visitor=visitor,
        size=size,
        find_max=find_max,
        json_file=json,
        html_file=report,
    )


@app.command()
@with_settings
def doctor(
    settings: Settings,
    source: Annotated[str | None, Argument(help="One to try. Default: those in the settings.")] = None,
    verify_tls: _VerifyTls = None,
) -> int:
    """Check the device, the codecs, and whether the models load and a source opens."""
    from stream_service.cli.doctor import doctor

    if verify_tls is not None and not source:
        raise InputError(
            "bad_settings", "--verify-tls is for a SOURCE; in a file, give a stream `verify_tls`"
        )
    return doctor(settings, parse_stream(_source(source, verify_tls), settings) if source else None)


class _WithBareJson(TyperCommand):
    """A command whose `--json` may come without a file, which means `-`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        followed = zip(args, [*args[1:], "--"], strict=False)
        filled = ["--json=-" if arg == "--json" and after[:2] == "--" else arg for arg, after in followed]
        return super().parse_args(ctx, filled)


@app.command("eval", cls=_WithBareJson)
@with_settings
def evaluate(
    settings: Settings,
    source: Annotated[str, Argument(help="A folder of photos with a questions.jsonl, or a video.")],
    min_correct: Annotated[int, Option(min=0, help="For photos: exit with 3 if fewer are right.")] = 0,
    yes: Annotated[
        list[str] | None, Option(metavar="SPANS", help="When the answer is yes: 23-45,0:50-1:10 or none.")
    ] = None,
    yes_no: Annotated[list[str] | None, Option(metavar="TEXT", help="A wording. May be repeated.")] = None,
    queries: _Queries = None,
    fps: _Fps = None,
    start: _Start = None,
    end: _End = None,
    rotate: _Rotate = 0,
    mask: _Mask = None,
    json: Annotated[
        Path | None, Option(metavar="[FILE]", dir_okay=False, help="Print JSON, or also write it to FILE.")
    ] = None,
) -> int:
    """Score labelled questions about photos, or queries and their rules on a labelled video."""
    options = {"fps": fps, "start": start, "end": end, "rotate": rotate or None, "mask": mask}
    if yes is None:
        if Path(source).is_file() or any(
            given is not None for given in (yes_no, queries, json, *options.values())
        ):
            raise InputError(
                "bad_settings",
                "a video needs its labels, such as --yes 23-45,50-70. For photos, give their folder",
            )
        from stream_service.cli.evaluate import evaluate

        return evaluate(settings, Path(source), min_correct)
    if min_correct:
        raise InputError("bad_settings", "--min-correct is for photos, and --yes for a video: drop one")
    written = load_queries(queries) if queries else []
    written += [{"kind": "yes_no", "prompt": prompt} for prompt in yes_no or []]
    if not written:
        raise InputError("bad_query", "there is no query to score: give --yes-no TEXT or --queries FILE")
    from stream_service.cli.evaluate_video import evaluate_video

    return evaluate_video(settings, source, yes, written, json, **options)


@app.command()
@with_settings
def find(
    settings: Settings,
    text: Annotated[str, Argument(help='What to look for, in quotes: "a man in a black jacket".')],
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Videos, photos or folders of them.")],
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the best. Default: all.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also write HTML.")] = None,
    search_model: Annotated[
        str | None, Option(metavar="ID_OR_FOLDER", help="A SigLIP model. Default: SigLIP 2, base.")
    ] = None,
) -> int:
    """Search recordings by meaning, and print the spans that match, best first."""
    from stream_service.cli.find import find

    return find(settings, text, sources, limit, report)


@app.command()
@with_settings
def summarize(
    settings: Settings,
    source: Annotated[str, Argument(help="A video file.")],
    report: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also write HTML.")] = None,
) -> int:
    """Cut a recording into episodes where the scene changes, and describe each."""
    from stream_service.cli.summarize import summarize

    return summarize(settings, source, report)


@app.command("check-model")
@with_settings
def check_model(settings: Settings, photos: _Photos, name: _Object = "person") -> int:
    """Compare a model's answers in the engine with those of transformers."""
    from stream_service.cli.check_model import check_model

    return check_model(settings, photos, name)


@app.command("check-moondream")
@with_settings
def check_moondream(
    settings: Settings,
    photos: _Photos,
    name: _Object = "person",
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Agree to run the code that is published with the model.")
    ] = False,
) -> int:
    """Compare Moondream's answers here with those of its makers' code."""
    if not trust_remote_code:
        raise InputError(
            "bad_settings", "this runs the model's published code: agree with --trust-remote-code"
        )
    from stream_service.cli.check_model import check_moondream

    return check_moondream(settings, photos, name)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a question may not fit the locale
    try:
        app(prog_name="vlmstream")
    except (InputError, LoadError) as error:
        inform(f"error: {error}")
        sys.exit(Exit.BAD_INPUT)
    except OSError as error:
        about_a_file = error.filename is not None
        inform(
            f"error: {os.fsdecode(error.filename)}: {error.strerror}" if about_a_file else f"error: {error}"
        )
        sys.exit(Exit.BAD_INPUT if about_a_file else Exit.FAILED)
