"""Merges flags, variables and the file into settings."""

import os
from pathlib import Path
from typing import Any

from stream_service.errors import InputError
from stream_service.queries.stream_spec import StreamSpec
from stream_service.settings.documents import read_document
from stream_service.settings.model import Settings
from stream_service.validation import naming, refuse_surrogates, validate


def load_settings(file: Path | None = None, **flags: object) -> Settings:
    """Returns the checked settings. A flag that is None counts as not given. Raises InputError."""
    merged: dict[str, object] = {}
    if file := file or (Path(named) if (named := os.environ.get("VLMSTREAM_CONFIG")) else None):
        document = read_document(file) or {}
        with naming(file):  # each layer is also checked alone, so that an error says where the value is
            validate(Settings, document, "bad_settings")
        for stream in (document.get("streams") or {}).values():
            _resolve_examples((stream or {}).get("queries") or [], file)
        merged |= document
    for name in Settings.model_fields:
        variable = f"VLMSTREAM_{name.upper()}"
        if value := os.environ.get(variable):
            with naming(variable):
                if not isinstance(getattr(validate(Settings, {name: value}, "bad_settings"), name), Path):
                    refuse_surrogates(value, "bad_settings")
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


def load_queries(file: Path) -> list[object]:
    """Checks a queries file, and returns its list as it was written. Raises InputError."""
    queries = read_document(file)
    if not isinstance(queries, list):
        raise InputError("bad_query", f"{file} must hold a list of queries")
    with naming(file):
        validate(StreamSpec, {"queries": queries}, "bad_query")
    _resolve_examples(queries, file)
    return queries


def _resolve_examples(queries: list[Any], file: Path) -> None:
    """Resolves the path of each example against the file's folder. Raises InputError."""
    for query in queries:
        for example in query.get("examples") or []:
            path = example["image"] = file.parent / os.path.expanduser(example["image"])  # noqa: PTH111
            if not path.is_file():
                raise InputError("bad_query", f"{file}: there is no example image {path}")
