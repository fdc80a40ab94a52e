"""The manual's settings, commands, requests and programs work as they are printed.

A block's language says how it is tried. Only the addresses of the service and the camera are replaced.
"""

import json
import re
import runpy
import shlex
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import typer.main

import engine
from engine.runners.registry import RUNNERS
from stream_service.cli.main import app
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.load import load_queries, load_settings
from stream_service.settings.model import Settings
from tests.support import fake_models
from tests.support.manual import BLOCKS, ROOT
from tests.support.pictures import decode, encode, write_clip
from tests.support.service import serving
from tests.support.waiting import PATIENCE_S, wait_for

SERVICE, CAMERA = "http://127.0.0.1:8000", "rtsp://door.example/stream1"
BRIGHT = encode(np.full((64, 64, 3), 220, np.uint8), "JPEG")  # the fake models say yes to it
RULE = {"clip": {"before_s": 0.2, "after_s": 0.2}}
DOOR_QUERIES = [
    {"id": "person", "kind": "yes_no", "prompt": "Is there a person?", "max_fps": 5, "alert": RULE},
    {"id": "gate", "kind": "yes_no", "prompt": "Is the gate open?", "max_fps": 5},
]
# Bash stops at a request that gets an error status, also inside a pipe or a substitution.
STRICT = 'set -eo pipefail; curl() { command curl --fail-with-body --silent --show-error "$@"; }\n'


def written_in(language):
    return [block for block in BLOCKS if block.language == language]


def each(blocks):
    assert blocks
    return pytest.mark.parametrize("block", blocks, ids=lambda block: block.place)


def is_erasing(block):
    return block.place.startswith("data.md")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with the images and the video that the manual names."""
    folder = tmp_path_factory.mktemp("files")
    (folder / "frames").mkdir()
    for name in ("photo.jpg", "open.jpg", "shut.jpg", "frames/a.jpg"):
        (folder / name).write_bytes(BRIGHT)
    write_clip(folder / "clip.mp4", [decode(BRIGHT)] * 3)
    return folder


@pytest.fixture(scope="module")
def camera(files):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=files)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/photo.jpg"
        http.shutdown()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(tmp_path_factory, data):
    log = tmp_path_factory.mktemp("service") / "log"
    with serving(log, "--data-dir", data, fake=True, env={"VLMSTREAM_POLL_S": "0.1"}) as server:
        yield server


@pytest.fixture
def run_shell(server, camera, files):
    """Runs a block in bash, beside a stream `door` that has answers and an open alert."""
    server.http.put("/v1/streams/door", json={"source": camera, "queries": DOOR_QUERIES}).raise_for_status()
    wait_for(lambda: (door := server.stream("door"))["alerting"] and "gate" in door["latest"])

    def run_shell(text):
        script = STRICT + text.replace(SERVICE, server.url).replace(CAMERA, camera)
        assert set(re.findall(r"://([^:/]+)", script)) == {"127.0.0.1"}
        subprocess.run(["bash", "-c", script], cwd=files, check=True, timeout=PATIENCE_S)

    return run_shell


def run_program(text, folder, monkeypatch):
    (program := folder / "program.py").write_text(text, "utf-8")
    monkeypatch.chdir(folder)
    runpy.run_path(str(program))


def test_every_block_has_a_language_that_is_tried():
    assert {block.language for block in BLOCKS} <= {"yaml", "json", "sh", "python", "text"}


@each(written_in("yaml"))
def test_yaml_loads_as_settings_or_queries(block, files, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block.text):
        monkeypatch.setenv(name, "value")
    (file := files / "block.yaml").write_text(block.text, "utf-8")
    if block.text.startswith("-"):
        assert parse_stream({"queries": load_queries(file)}, Settings(), from_file=True).queries
    else:
        assert load_settings(file).model_fields_set


@each(written_in("json"))
def test_json_parses(block):
    assert all(json.loads(line) for line in block.text.splitlines())


def parse_command(line):
    name, *arguments = shlex.split(line, comments=True)
    given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    if given["config"]:
        load_settings(ROOT / given["config"])
    if given.get("queries"):
        load_queries(ROOT / given["queries"])


@each([block for block in written_in("sh") if re.search(r"(^| )vlmstream [a-z]", block.text, re.M)])
def test_commands_parse(block):
    for line in re.findall(r"(?:^| )vlmstream ([a-z].*)", block.text, re.M):
        parse_command(line)


@each([block for block in written_in("sh") if "curl " in block.text and not is_erasing(block)])
def test_requests_succeed(block, run_shell):
    run_shell(block.text)


@each(written_in("python"))
def test_programs_run(block, server, camera, files, tiny_model, monkeypatch, capsys, request):
    if '"camera": "door"' in block.text:
        request.getfixturevalue("run_shell")  # which makes that stream
    if "Engine()" in block.text:
        config = engine.EngineConfig(model=tiny_model, eager=True, exact=True)
        monkeypatch.setattr(engine, "Engine", partial(engine.Engine, config))
    monkeypatch.setitem(RUNNERS, "engine", fake_models.start_engine)  # for `watch`
    run_program(block.text.replace(SERVICE, server.url).replace(CAMERA, camera), files, monkeypatch)
    if block.place.startswith(("python.md", "agents.md")):
        assert capsys.readouterr().out and len(block.text.splitlines()) <= 10


def test_the_steps_erase_a_camera(server, run_shell, data):
    def history():
        return b"".join(file.read_bytes() for file in data.glob("results.sqlite3*"))

    (requests,) = filter(is_erasing, BLOCKS)
    run_shell(f"curl {SERVICE}/v1/streams/door/queries/gate/examples -d '{{\"value\": true}}'")
    wait_for(lambda: server.http.get("/v1/streams/door/results").json()["results"])
    wait_for(lambda: list(data.glob("clips/*.mp4")))
    assert list(data.glob("snapshots/*")) and b"gate open" in history()

    run_shell(requests.text)
    assert server.http.get("/v1/alerts").json()["alerts"] == []
    assert server.http.get("/v1/examples").json()["queries"] == []
    wait_for(lambda: [*data.glob("snapshots/*"), *data.glob("clips/*")] == [])
    assert b"gate open" not in history()


def test_a_wrong_command_or_request_is_noticed(run_shell):
    with pytest.raises(Exception, match="No such option"):
        parse_command("serve --prot 9000")
    with pytest.raises(subprocess.CalledProcessError):
        run_shell(f"curl {SERVICE}/v1/streams/absent | cat")
