"""A secret in the settings arrives as it was typed, or is refused without being repeated."""

import json
import random
import string
from urllib.parse import unquote

import apprise
import httpx
import pytest

from stream_service.errors import InputError
from stream_service.settings.documents import read_document
from stream_service.settings.load import load_queries, load_settings

STREAM = "streams:\n  a:\n    source: rtsp://camera.example/\n    "
PASSWORDS = ["red:fox42", "Sun%41day", "kite@home9", "a/b?c#d&e=f+g h", "é[1]\\"]


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (file := tmp_path / "settings.yaml").write_text(text, "utf-8")
        return file

    return saved


@pytest.mark.parametrize(
    "typed",
    [
        "&Qz7",
        "&Qz7 Qz",
        "&Qz^7",
        "#Qz7",
        "Qz #Qz7",
        "*Qz7",
        "!Qz7",
        "! Qz7",
        "!",
        ">",
        "|Qz",
        "@Qz",
        '"Qz\\nQz"',
    ],
)
@pytest.mark.parametrize("place", ["api_key: ", "mqtt:\n  host: a\n  password: ", f"{STREAM}password: "])
def test_a_secret_that_yaml_reads_as_syntax_is_refused(saved, place, typed):
    with pytest.raises(InputError, match=r"line \d.*in single quotes") as refusal:
        load_settings(saved(f"{place}{typed}\nport: 1\n"))
    assert not set("Q^@") & set(str(refusal.value).rpartition("settings.yaml")[2])


@pytest.mark.parametrize(
    "text",
    [
        "mqtt: {host: a, password: ab,Qz}",
        "mqtt: {password: ab,Qz, host: a}",
        "notify:\n  - mailtos://me:12 #Qz@mail.example",
        "notify:\n  - #Qz",
        "webhooks:\n  - url: http://a\n    headers:\n      Authorization: Bearer #Qz",
    ],
)
def test_so_is_one_in_any_other_place(saved, text):
    with pytest.raises(InputError, match="in single quotes") as refusal:
        load_settings(saved(text))
    assert "Qz" not in str(refusal.value)


def test_a_question_is_not_cut_at_a_hash(saved):
    with pytest.raises(InputError, match=r"line 2: .*in single quotes"):
        load_queries(saved("- kind: yes_no\n  prompt: Is door #2 open?"))
    assert load_queries(saved("- kind: yes_no\n  prompt: Is it open? #door"))[0]["prompt"] == "Is it open?"


def test_any_unquoted_password_is_taken_whole_or_refused(saved):
    rng, taken = random.Random(0), 0
    for _ in range(1500):
        typed = "".join(
            rng.choices([*string.punctuation, *" &#!", *["Qz"] * 12], k=rng.randint(2, 5))
        ).strip()
        if typed[:1] in "'\"[{~" or " # " in f" {typed} ":  # quoted, no text, or a real comment
            continue
        try:
            read = read_document(saved(f"password: {typed}\nport: 1\n"))["password"]
        except InputError as error:
            assert "Qz" not in str(error), typed
        else:
            taken += 1
            assert read == typed
    assert taken > 500


def test_comments_quotes_and_used_anchors_work(saved):
    text = """
api_key:  # a comment
port: 1 #another
mqtt: {host: a, password: ab, username: cd}
streams: #the cameras
  a: &unused
    source: rtsp://a.example/ #front
    password: &shared it#s  # for both
  b: {source: "rtsp://b.example/", password: *shared}
  c: {source: "rtsp://c.example/", password: '&a #b'}
"""
    settings = load_settings(saved(text))
    assert settings.api_key is None and settings.mqtt.password.get_secret_value() == "ab"
    assert [stream.origin.password for stream in settings.streams.values()] == ["it#s", "it#s", "&a #b"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_variable_in_a_url_arrives_as_it_is(saved, monkeypatch, password):
    monkeypatch.setenv("PW", password)
    url = "http://me:${PW}@a.example/v1?key=${PW}&b=1"
    written = {"notify": ["mailtos://me:${PW}@mail.example?to=me@example.com"], "webhooks": [{"url": url}]}
    written |= {"streams": {"a": {"source": "rtsp://me:${PW}@a.example/pwd=${PW}&channel=1"}}}
    written |= {"models": {"big": {"model": "m", "url": "http://a.example/v1?key=${PW}"}}}
    settings = load_settings(saved(json.dumps(written)))
    mail = apprise.Apprise.instantiate(settings.notify[0].url.get_secret_value())
    assert (mail.host, mail.password) == ("mail.example", password)
    hook = httpx.URL(settings.webhooks[0].url.get_secret_value())
    assert (hook.host, hook.password, dict(hook.params)) == (
        "a.example",
        password,
        {"key": password, "b": "1"},
    )
    assert httpx.URL(settings.models["big"].url.get_secret_value()).params["key"] == password
    source = settings.streams["a"].origin
    assert source.password == password == unquote(source.location.split("pwd=")[1].split("&")[0])


@pytest.mark.parametrize(
    ("written", "value", "filled"),
    [
        ("${A}", "rtsp://u:p%40@h:554/a?b=c", "rtsp://u:p%40@h:554/a?b=c"),
        ("${A}/x?key=${PW}", "http://h:80/a", "http://h:80/a/x?key=p%26%40"),
        ("rtsp://u:${PW}@${A}/x", "[::1]:554", "rtsp://u:p%26%40@[::1]:554/x"),
        ("rtsp://${A}@h", "u:p:@", "rtsp://u:p%3A%40@h"),
        ("mailto://${A}:${PW}@h", "me@h", "mailto://me%40h:p%26%40@h"),
        ("rtsp://h/${A}", "cam/a%20b?channel=1&subtype=0", "rtsp://h/cam/a%20b?channel=1&subtype=0"),
        ("rtsp://h${A}", "/a/b", "rtsp://h/a/b"),
        ("http://h/a?${A}", "b=1&c=2", "http://h/a?b=1&c=2"),
        ("tgram://${A}/1", "123:a-b", "tgram://123:a-b/1"),
        ("slack://a/b/c/${A}", "#general", "slack://a/b/c/%23general"),
        ("Bearer ${A}", "a/b@c", "Bearer a/b@c"),
    ],
)
def test_a_variable_may_hold_any_part_of_a_url(saved, monkeypatch, written, value, filled):
    monkeypatch.setenv("A", value)
    monkeypatch.setenv("PW", "p&@")
    assert read_document(saved(f"url: {written}")) == {"url": filled}


def test_a_setting_that_has_gone_says_what_to_do(saved):
    with pytest.raises(InputError, match=r"'login_follows_host'.*delete the line.*CHANGELOG"):
        load_settings(saved("login_follows_host: true"))
