"""The flags that every command with a model takes."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from engine.config import DEFAULT_DETECTOR, DEFAULT_MODEL, DTYPES
from stream_service.settings.load import load_settings
from stream_service.settings.model import Settings
from stream_service.validation import naming, refuse_surrogates


def _flag(name: str, kind: Any, help: str, metavar: str | None = None) -> inspect.Parameter:
    option = Option(f"--{name.replace('_', '-')}", help=help, metavar=metavar, rich_help_panel="Model")
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


_SHARED = [
    _flag("config", Path, "A YAML file of settings.", "FILE"),
    _flag("model", str, f"A hub id or a folder. Default: {DEFAULT_MODEL}.", "ID_OR_FOLDER"),
    _flag("model_url", str, "An OpenAI-compatible server that runs --model. Frames are sent to it.", "URL"),
    _flag("runner", str, "transformers runs --model through its `generate`, and not the engine.", "NAME"),
    _flag("trust_remote_code", bool, "Agree to run the code that is published with the model."),
    _flag("detector", str, f"For boxes and points. Default: {DEFAULT_DETECTOR}.", "ID_OR_FOLDER"),
    _flag("tiles", bool, "Cut frames into the model's own tiles, to read fine detail. Slower."),
    _flag("device", str, "auto, cpu, cuda, cuda:N, mps, xpu or xpu:N. No other is used instead.", "NAME"),
    _flag("dtype", str, f"{', '.join(DTYPES)}.", "NAME"),
    _flag("exact", bool, "Take no shortcut that can change an answer."),
    _flag("eager", bool, "Use torch's own operators: no compiled kernels and no graphs."),
    _flag("no_pipeline", bool, "Wait for each step before launching the next: the baseline."),
    _flag("no_draft", bool, "Do not try a query's last answer as a guess at its next."),
    _flag("random_weights", bool, "True shapes without the weights, for timing."),
]


def with_settings(command: Callable[..., int]) -> Callable[..., None]:
    """Adds the shared flags, and passes `settings` in place of every flag that is a setting."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    own_names = {p.name for p in own}
    parameters = [*own, *(p for p in _SHARED if p.name not in own_names)]

    @wraps(command)
    def run(*, config: Path | None, no_pipeline: bool | None, no_draft: bool | None, **given: Any) -> None:
        with naming("the command line"):
            refuse_surrogates(given, "bad_settings")  # a `Path` may hold any bytes, and is passed over
        # `soak --streams` is a count, and not the setting of that name.
        flags = {name: given[name] for name in given if name in Settings.model_fields.keys() - {"streams"}}
        settings = load_settings(
            config, pipeline=False if no_pipeline else None, draft=False if no_draft else None, **flags
        )
        raise typer.Exit(int(command(settings, **{name: given[name] for name in own_names})))

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
