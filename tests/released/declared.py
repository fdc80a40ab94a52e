"""Reads the part of the interface that the code declares: Python names, flags, settings and routes."""

import argparse
import dataclasses
import inspect
import re
import runpy
import types
import typing
from itertools import product
from unittest import mock

import numpy as np
import typer
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel
from starlette.routing import Mount

import engine
from stream_service import client, errors
from stream_service.api import alerts, moondream, openai
from stream_service.api.app import create_app
from stream_service.cli.main import app
from stream_service.cli.outcome import Exit
from stream_service.settings.model import Settings

_PROTOCOLS = {"__iter__", "__enter__", "__exit__"}
_BOUNDS = dict.fromkeys(["ge", "gt", "min_length"], "at_least")
_BOUNDS |= dict.fromkeys(["le", "lt", "max_length"], "at_most")
_DOCUMENTS = {
    "settings": Settings,  # with streams, queries and rules, which the API takes in the same form
    "parameters of /v1/alerts": alerts.Filters,
    "body of /v1/chat/completions": openai.Chat,
    "body of /v1/query": moondream.Question,
    "body of /v1/caption": moondream.Caption,
    "body of /v1/detect and /v1/point": moondream.Search,
}


def declared():
    found = {}
    for module in (engine, client):
        for name in module.__all__:
            found |= python_name(f"{module.__name__}.{name}", getattr(module, name))
    found |= python_name(
        "the type of Engine.usage", typing.get_type_hints(engine.Engine.usage.fget)["return"]
    )
    for name, command in typer.main.get_command(app).commands.items():
        found |= typer_command(f"vlmstream {name}", command)
    found |= argparse_command("python -m engine.bench", _parser_of("engine.bench"))
    for name, model in _DOCUMENTS.items():
        found |= {name: {}} | document(name, model)
    found |= routes(create_app(Settings(), mock.Mock(), mock.Mock()))
    found |= {f"exit code {code.name}": {"value": code.value} for code in Exit}
    return found | {"error codes": {"values": sorted(typing.get_args(errors.Code))}}


def python_name(name, thing):
    if inspect.isfunction(thing):
        return _signature(name, thing)
    if not inspect.isclass(thing):
        return {name: {"types": _types(thing)}}
    if typing.is_typeddict(thing):
        hints = typing.get_type_hints(thing)
        always = {key: {"always": True} for key in thing.__required_keys__}
        return {name: {}} | {f"{name} > {k}": {"types": _types(hints[k])} | always.get(k, {}) for k in hints}

    own = [base for base in thing.__mro__ if base.__module__ != "builtins"]
    members = {key: member for base in reversed(own) for key, member in vars(base).items()}
    found = {name: {"bases": [base.__name__ for base in thing.__mro__[:-1] if base not in own]}}
    fields = getattr(thing, "_fields", [])
    if dataclasses.is_dataclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)]
    if fields:
        found[name]["fields"] = list(fields)
    if dataclasses.is_dataclass(thing) or fields:
        found |= _signature(f"{name}()", thing)
    elif "__init__" in members:
        found |= _signature(f"{name}()", thing)
        assigned = re.findall(r"self\.([a-z]\w*)(?::[^=\n]+)? = ", inspect.getsource(thing.__init__))
        found |= {f"{name}.{key}": {"is": "attribute"} for key in assigned}
    for key, member in members.items():
        if key in fields or (key.startswith("_") and key not in _PROTOCOLS):
            continue
        if inspect.isfunction(member):
            found |= _signature(f"{name}.{key}()", member)
        else:
            found[f"{name}.{key}"] = {"is": "attribute"}
    return found


def _signature(name, function):
    signature = inspect.signature(function)
    found = {name: {} if inspect.isclass(function) else {"returns": _types(signature.return_annotation)}}
    for position, each in enumerate(p for p in signature.parameters.values() if p.name != "self"):
        facts = found[f"{name} > {each.name}"] = {"types": _types(each.annotation)}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["position"] = position
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["by_name"] = True
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts |= _default(each.default, is_required=each.default is each.empty)
    return found


def _default(value, *, is_required):
    if is_required:
        return {"required": True}
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):  # its own repr grows with its fields
        plain = vars(type(value)())
        changed = ", ".join(f"{key}={held!r}" for key, held in vars(value).items() if held != plain[key])
        return {"default": f"{type(value).__name__}({changed})"}
    return {"default": repr(value)}


def _types(annotation):
    """Lists the alternatives that an annotation allows, without modules, so that a type may move or widen."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is inspect.Parameter.empty:
        return []
    if origin is typing.Annotated:
        return _types(parts[0])
    if origin is typing.Literal:
        return sorted(map(repr, parts))
    if origin in (typing.Union, types.UnionType):
        return sorted({each for part in parts for each in _types(part)})
    if isinstance(annotation, list):  # a Callable's arguments
        return [f"[{', '.join(each)}]" for each in product(*map(_types, annotation))]
    if origin in (np.ndarray, np.typing.NDArray):  # its arguments differ between NumPy's versions
        return ["ndarray"]
    if origin:
        return sorted(f"{origin.__name__}[{', '.join(each)}]" for each in product(*map(_types, parts)))
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):  # its name is internal
        return ["mapping"]
    return [getattr(annotation, "__name__", str(annotation)).replace("NoneType", "None")]


def typer_command(name, command):
    found, arguments = {name: {}}, [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        facts = {"types": _types(each.type_descriptor.annotation)}
        facts |= _default(each.default, is_required=each.required)
        bounds = {"at_least": each.min, "at_most": each.max}
        facts |= {fact: bound for fact, bound in bounds.items() if bound is not None}
        spellings = [f"argument {arguments.index(each)}"] if each in arguments else each.opts
        found |= {f"{name} > {spelling}": facts for spelling in [*spellings, *each.secondary_opts]}
    return found


def argparse_command(name, parser):
    found = {name: {}}
    for action in parser._actions:
        facts = {"type": "boolean" if action.nargs == 0 else (action.type or str).__name__}
        facts |= _default(action.default, is_required=action.required)
        if isinstance(action.choices, range):
            facts |= {"at_least": action.choices[0], "at_most": action.choices[-1]}
        elif action.choices:
            facts["choices"] = sorted(action.choices)
        found |= {f"{name} > {spelling}": facts for spelling in action.option_strings or [action.dest]}
    return found


def _parser_of(module):
    """Runs a module up to the point where it reads its flags."""
    with mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    ) as parse:
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit:
            return parse.call_args.args[0]


def document(name, model):
    found = {}
    for key, field in model.model_fields.items():
        facts = {"types": _types(field.annotation)}
        facts |= _default(field.get_default(call_default_factory=True), is_required=field.is_required())
        for rule in field.metadata:
            facts |= {fact: getattr(rule, word) for word, fact in _BOUNDS.items() if hasattr(rule, word)}
        for spelling in getattr(field.validation_alias, "choices", [field.alias or key]):
            found[f"{name} > {spelling}"] = facts
            for inner in _models_in(field.annotation):
                found |= document(f"{name} > {spelling}", inner)
    return found


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in typing.get_args(annotation) for model in _models_in(part)]


def routes(application):
    found = {}
    for route in iter_route_contexts(application.routes):
        path = re.sub(r"\{\w+\}", "{}", route.path or route.original_route.path)
        methods = ["FILES"] if isinstance(route.original_route, Mount) else route.methods or ["WS"]
        found |= {f"route {method} {path}": {} for method in sorted(methods)}
    return found
