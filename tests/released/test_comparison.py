"""The check of the released interface fails for each kind of break, and passes additions."""

import argparse
import importlib.util
from itertools import count

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

from tests.released import declared, observed
from tests.released.comparison import breaks

RELEASED = '''
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired, TypedDict
from fastapi import APIRouter, FastAPI, WebSocket
from pydantic import BaseModel, Field

class Engine:
    def __init__(self, config=None):
        self.info = config
    @property
    def busy(self): ...
    def cancel(self, request: list[str], branch=None, *, wait=False): ...

@dataclass(kw_only=True)
class Config:
    model: str = "small"
    exact: bool = False

class Box(NamedTuple):
    x: float
    y: float

class Event(TypedDict):
    finish: Literal["stop", "length"]

class Rule(BaseModel):
    for_s: float = Field(default=0, le=60)

class Settings(BaseModel):
    port: int = 8000
    rules: list[Rule] = []

def watch(source: str, fps: int = 1): ...

def add_flags(parser):
    parser.add_argument("--dtype", default="auto", choices=["auto", "half"])

app, router = FastAPI(openapi_url=None), APIRouter(prefix="/v1")
router.get("/streams/{name}")(lambda: None)
router.websocket("/ws")(lambda: None)
app.include_router(router)

EVENT = {"frame": 1, "value": [{"x": 0.5}]}
METRICS = """# TYPE lag gauge
lag{stage="total"} 1
"""
'''
_NUMBERS = count()


def interface(text, folder):
    (file := folder / f"version_{next(_NUMBERS)}.py").write_text(text)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    found, command, parser = {"settings": {}}, typer.Typer(), argparse.ArgumentParser()
    for name in {"Engine", "Config", "Box", "Event"} & vars(module).keys():
        found |= declared.python_name(name, getattr(module, name))
    command.command()(module.watch)
    module.add_flags(parser)
    found |= declared.typer_command("watch", typer.main.get_command(command))
    found |= declared.argparse_command("bench", parser) | declared.routes(module.app)
    found |= declared.document("settings", module.Settings) | observed.fields("event", module.EVENT)
    return found | observed.metrics("metric", text_string_to_metric_families(module.METRICS))


def breaks_after(old, new, folder):
    assert RELEASED.count(old) == 1
    return breaks(interface(RELEASED, folder), interface(RELEASED.replace(old, new), folder))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("class Box", "class Rectangle", "Box is gone"),
        ("self.info", "self._info", "Engine.info is gone"),
        ("def busy", "def is_busy", "Engine.busy is gone"),
        ("    @property\n", "", "Engine.busy is gone"),
        ("config=None", "config", "Engine() > config: default was None"),
        ("branch=None", "row=None", "Engine.cancel() > branch is gone"),
        ("branch=None", "force=False, branch=None", "branch: position was 1, and is 2"),
        ("branch=None, *", "*, branch=None", "branch: position was 1, and is None"),
        ("branch=None,", "branch=None, /,", "branch: by_name was True"),
        ("wait=False", "wait=True", "wait: default was False, and is True"),
        ("wait=False", "wait=False, why", "Engine.cancel() > why is new and required"),
        ("list[str]", "list[int]", "request: types was ['list[str]']"),
        ("exact: bool = False", "exact: bool = False\n    seed: int", "Config() > seed is new and required"),
        ('model: str = "small"', 'exact: bool\n    model: str = "small"', "Config: fields was"),
        ("x: float\n    y: float", "y: float\n    x: float", "Box() > x: position was 0"),
        ('"stop", "length"', '"stop"', "Event > finish: types was"),
        ('Literal["stop", "length"]', 'NotRequired[Literal["stop", "length"]]', "finish: always was True"),
        ("for_s", "after_s", "settings > rules > for_s is gone"),
        ("le=60", "le=59", "for_s: at_most was 60, and is 59"),
        ("le=60", "le=60, ge=0", "for_s: at_least was -inf, and is 0"),
        ("8000", "8080", "settings > port: default was 8000"),
        ("port: int", "key: str\n    port: int", "settings > key is new and required"),
        ("fps: int", "rate: int", "watch > --fps is gone"),
        ("source: str", "source: str, out: str", "watch > argument 1 is new and required"),
        (', "half"]', "]", "bench > --dtype: choices was"),
        ("router.get", "router.post", "route GET /v1/streams/{} is gone"),
        ('"/ws"', '"/socket"', "route WS /v1/ws is gone"),
        ('"frame": 1', '"frame": "1"', "event > frame: type was number, and is text"),
        ('{"x": 0.5}', '{"left": 0.5}', "event > value > item > x is gone"),
        ("lag gauge", "lag counter", "metric lag: type was gauge"),
        ("{stage=", "{part=", "metric lag: labels was ['stage=total']"),
    ],
)
def test_a_break_is_named(old, new, said, tmp_path):
    assert said in "\n".join(breaks_after(old, new, tmp_path))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    @property", "    def forget(self, stream): ...\n    @property"),
        ("branch=None", "branch=None, force=False"),
        ("*, wait", "wait"),
        ("list[str]", "list[str | int] | None = None"),
        ("exact: bool", "eager: bool = False\n    exact: bool"),
        ("y: float", "y: float\n    score: float = 1.0"),
        ('"stop", "length"]', '"stop", "skipped", "length"]\n    work: int'),
        ("le=60", "le=600"),
        (
            "class Settings(BaseModel):",
            "class M(BaseModel):\n    url: str\nclass Settings(BaseModel):\n    m: M = None",
        ),
        ("fps: int = 1", "fps: int = 1, track: bool = False"),
        ('"half"]', '"half", "double"]'),
        ("{name}", "{stream}"),
        ('"frame": 1', '"frame": 1, "work": {"patches": 0}'),
        ('"total"} 1', '"total"} 1\nlag{stage="queue"} 1'),
    ],
)
def test_an_addition_passes(old, new, tmp_path):
    assert breaks_after(old, new, tmp_path) == []
