"""Merges flags, variables and the file into settings."""

import os
from pathlib import Path
from typing import Any

from stream_service.errors import InputError
from stream_service.queries.stream_spec import StreamSpec
from stream_service.settings.documents import naming_odd_spaces, read_document
from stream_service.settings.model import Settings
from stream_service.validation import validate


def load_settings(file: Path | None = None, **flags: object) -> Settings:
    """Returns the checked settings. A flag that is None counts as not given. Raises InputError."""
    merged: dict[str, object] = {}
    if file := file or (Path(named) if (named := os.environ.get("VLMSTREAM_CONFIG")) else None):
        with naming_odd_spaces(file):
            document = read_document(file) or {}
            _check(document, str(file))
        for stream in (document.get("streams") or {}).values():
            _resolve_examples((stream or {}).get("queries") or [], file)
        merged |= document
    for name in Settings.model_fields:
        variable = f"VLMSTREAM_{name.upper()}"
        if value := os.environ.get(variable):
            _check({name: value}, variable)
            merged[name] = value
    merged |= {name: value for name, value in flags.items() if value is not None}
    settings = validate(Settings, merged, "bad_settings")
    _check_default_model(settings)
    settings.enforce("max_streams", len(settings.streams), "streams")
    for spec in settings.streams.values():
        spec.check(settings)
    return settings


def _check_default_model(settings: Settings) -> None:
    """Checks the settings that depend on each other, and may come from different places."""
    if settings.model_url and "model" not in settings.model_fields_set:
        raise InputError("bad_settings", "--model-url needs --model, the model's name on that server")
    if settings.model_url and settings.runner != "engine":
        raise InputError("bad_settings", "--runner is for a local model, and --model-url for a remote one")


def _check(layer: object, origin: str) -> None:
    """Checks the file or one variable by itself, so that an error names where the value came from."""
    try:
        validate(Settings, layer, "bad_settings")
    except InputError as error:
        raise InputError("bad_settings", f"{origin}: {error}") from None


def load_queries(file: Path) -> list[object]:
    """Returns the list in a queries file, checked but as written."""
    with naming_odd_spaces(file):
        queries = read_document(file)
        if not isinstance(queries, list):
            raise InputError("bad_query", f"{file} must hold a list of queries")
        try:
            validate(StreamSpec, {"queries": queries}, "bad_query")
        except InputError as error:
            raise InputError("bad_query", f"{file}: {error}") from None
    _resolve_examples(queries, file)
    return queries


def _resolve_examples(queries: list[Any], file: Path) -> None:
    """Makes the paths of checked queries' examples count from their file. Raises InputError."""
    for query in queries:
        for example in query.get("examples") or []:
            path = example["image"] = file.parent / os.path.expanduser(example["image"])  # noqa: PTH111
            if not path.is_file():
                raise InputError("bad_query", f"{file}: there is no example picture {path}")
