from pathlib import Path

import pytest

from stream_service.errors import InputError
from stream_service.queries.stream_spec import parse_stream
from stream_service.settings.documents import read_document
from stream_service.settings.load import load_queries, load_settings
from stream_service.settings.model import Settings

CONFIGS = Path(__file__).parents[3] / "configs"


@pytest.fixture
def load(tmp_path):
    def load(text, name="settings.yaml", encoding="utf-8", **flags):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_settings(tmp_path / name, **flags)

    return load


def test_every_example_loads(monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "a@b#c/d?e")
    assert load_settings(CONFIGS / "cameras.yaml").streams["door"].origin.password == "a@b#c/d?e"
    for name in ("CAMERA_PASSWORD", "MQTT_PASSWORD", "WEBHOOK_SECRET"):
        monkeypatch.setenv(name, "ab}c$d")
    home = load_settings(CONFIGS / "home.yaml")
    assert home.mqtt.password.get_secret_value() == "ab}c$d" and "ab}c" not in repr(home)
    assert list(load_settings(CONFIGS / "models.yaml").models) == ["big", "ollama"]
    assert {file.name for file in CONFIGS.iterdir()} == {
        "answers.yaml",
        "cameras.yaml",
        "default.yaml",
        "home.yaml",
        "models.yaml",
        "streams.yaml",
        "queries.yaml",
        "tracking.yaml",
    }
    assert load_settings(CONFIGS / "default.yaml").model_dump() == Settings().model_dump()
    assert set(read_document(CONFIGS / "default.yaml")) == set(Settings.model_fields)
    assert load_settings(CONFIGS / "streams.yaml").streams["door"].queries[1].max_fps == 0.2
    assert [query["id"] for query in load_queries(CONFIGS / "queries.yaml")] == ["person", "scene"]
    assert len(parse_stream({"queries": load_queries(CONFIGS / "answers.yaml")}, Settings()).queries) == 5
    assert parse_stream({"queries": load_queries(CONFIGS / "tracking.yaml")}, Settings()).queries[2].each


def test_a_schema_in_yaml_has_numbers_where_json_would_and_text_as_typed(load):
    settings = load("""
streams:
  schema:
    queries:
      - {kind: choice, prompt: 1, choices: [on, off, 012, 3]}
      - kind: json
        prompt: Say
        schema:
          additionalProperties: FALSE
          required: [101, null]
          properties:
            101: {type: [number, null], minimum: -1.5, maximum: 1e3}
            null: {enum: [on, no, 012, 7, "8", true, null]}
            type: {type: string, enum: [1, true], maxLength: 4, description: 5}
""")
    choice, query = settings.streams["schema"].queries
    assert choice.choices == ["on", "off", "012", "3"]
    assert query.json_schema == {
        "additionalProperties": False,
        "required": ["101", "null"],
        "properties": {
            "101": {"type": ["number", "null"], "minimum": -1.5, "maximum": 1000},
            "null": {"enum": ["on", "no", "012", 7, "8", True, None]},
            "type": {"type": "string", "enum": ["1", "true"], "maxLength": 4, "description": "5"},
        },
    }


def test_flags_over_variables_over_the_file(load, monkeypatch):
    monkeypatch.setenv("VLMSTREAM_PORT", "2")
    monkeypatch.setenv("VLMSTREAM_TARGET_MS", "2")
    monkeypatch.setenv("VLMSTREAM_ALLOWED_HOSTS", "A.example:8443, b.example")
    settings = load("port: 1\ntarget_ms: 1\nmax_streams: 1\nexact: yes", port=3, exact=None)
    assert (settings.port, settings.target_ms, settings.max_streams, settings.exact) == (3, 2, 1, True)
    assert settings.allowed_hosts == ["a.example", "b.example"]


def test_a_variable_names_the_file(monkeypatch):
    monkeypatch.setenv("VLMSTREAM_CONFIG", str(CONFIGS / "streams.yaml"))
    assert list(load_settings().streams) == ["door", "shelf"]


def test_text_stays_as_typed(load):
    text = "streams:\n  101:\n    queries: [{id: 012345, kind: ask, prompt: no}]\n  on:\n  null:\nmodel: 1.10"
    settings = load(text)
    query = settings.streams["101"].queries[0]
    assert list(settings.streams) == ["101", "on", "null"]
    assert (query.id, query.prompt, settings.model) == ("012345", "no", "1.10")


def test_variables_are_expanded_after_parsing(load, monkeypatch):
    monkeypatch.setenv("PW", "ab}c$d: #${PW}")
    assert load("model: ${PW} $${PW} $5").model == "ab}c$d: #${PW} ${PW} $5"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", "---\r\nmodel: café \r\n"), ("a.JSON", '{\r\n\t"model": "café"\r\n}')]
)
def test_a_file_as_editors_save_it(load, name, text, encoding):
    assert load(text, name, encoding).model == "café"


def test_a_password_stays_as_typed_and_shows_in_no_error(load):
    stream = "streams:\n  a:\n    source: rtsp://camera.example/\n    "
    assert load(f"{stream}password: 012345").streams["a"].origin.password == "012345"
    assert "secret" not in repr(load(f"{stream}password: secret"))
    for line in ["password: *secret", "password: !secret x", "password: [secret]", "queries: [{pw:secret}]"]:
        with pytest.raises(InputError) as refusal:
            load(stream + line)
        assert "secret" not in str(refusal.value)


def test_anchors_and_merges(load):
    streams = load("streams:\n  a: {queries: [&q {kind: caption}, {<<: *q, max_fps: 2}]}").streams
    assert [query.max_fps for query in streams["a"].queries] == [None, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot: 1", "settings.yaml: unknown key 'prot'; did you mean 'port'?"),
        ("streams: {a: {querys: []}}", "streams.a: unknown key 'querys'; did you mean 'queries'?"),
        ("port: 1\nport: 2", "line 2: 'port' is given twice"),
        ("port: eighty", "port: Input should be a valid integer"),
        ("model: ${NOT_SET_ANYWHERE}", "the variable NOT_SET_ANYWHERE is not set"),
        ("device: gpu", "device must be auto, cpu, cuda or cuda:N"),
        ("streams: {a/b: }", "an id is 1 to 64"),
        ("- a", "must be a mapping"),
        ("a: [", "line 1"),
        ("model: !!python/name:os.system", "could not determine a constructor"),
        ("model: &a [*a]", "alias"),
        (
            "a: &a [x, x]\n"
            + "".join(f"a{n}: &a{n} [*a{n - 1 or ''}, *a{n - 1 or ''}]\n" for n in range(1, 60)),
            "alias",
        ),
        ("allowed_origins: [home.example]", "with its scheme"),
        ("max_streams: 1\nstreams: {a: , b: }", "max_streams"),
        ("max_tokens: 8\nstreams: {a: {queries: [{kind: caption, max_tokens: 9}]}}", "limit of 8"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_names_the_cause(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert message in str(refusal.value)


def test_other_faults_say_where_they_are(load, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        load("model: café", encoding="latin-1")
    with pytest.raises(InputError, match=r"cannot read .*absent\.yaml: No such file"):
        load_settings(tmp_path / "absent.yaml")
    monkeypatch.setenv("VLMSTREAM_PORT", "99999")
    with pytest.raises(InputError, match="VLMSTREAM_PORT: port"):
        load("")


@pytest.mark.parametrize("tag", ["int", "float", "bool", "timestamp", "set", "map", "binary"])
def test_a_value_that_does_not_fit_its_tag_is_refused_unrepeated(load, tag):
    with pytest.raises(InputError) as refusal:
        load(f"api_key: !!{tag} secret")
    assert "secret" not in str(refusal.value)
