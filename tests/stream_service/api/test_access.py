"""The access rules of docs/deployment.md. The Host and Origin checks are in test_guard.py."""

import re
import ssl
import time

import httpx
import moondream
import openai
import pytest
from websockets.exceptions import InvalidStatus

from stream_service.api.key import Key
from stream_service.cli.main import main
from stream_service.client import Client, ClientError
from stream_service.settings.lan import with_lan_files
from stream_service.settings.model import Settings
from tests.support.service import next_event, serving

KEY = "k3y with/punctuation$"
GUARDED = [
    ("GET", "/v1/streams"),
    ("GET", "/v1/streams/a"),
    ("PUT", "/v1/streams/a"),
    ("DELETE", "/v1/streams/a"),
    ("GET", "/v1/streams/a/snapshot.jpg"),
    ("POST", "/v1/streams/a/whip"),
    ("DELETE", "/v1/streams/a/whip/b"),
    ("POST", "/v1/session"),
    ("POST", "/v1/chat/completions"),
    ("POST", "/v1/detect"),
    ("GET", "/not-yet-a-route"),
]


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    env = {"VLMSTREAM_API_KEY": KEY, "VLMSTREAM_PUBLIC_URL": "https://home.example/cameras/"}
    log = tmp_path_factory.mktemp("locked") / "log"
    with serving(log, env=env, fake=True) as server:
        yield server
    assert "k3y" not in log.read_text()


def socket_outcome(server, route, headers):
    try:
        with server.socket("a", route=route, additional_headers=headers) as socket:
            return socket.recv() and 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Authorization": "Bearer"},
        {"Authorization": f"Bearer {KEY[:-1]}"},
        {"Authorization": f"Basic {KEY}"},
        {"X-Moondream-Auth": f"{KEY}x"},
    ],
)
def test_without_the_key_only_the_page_and_health_are_open(locked, headers):
    for method, path in GUARDED:
        refusal = locked.http.request(method, path, headers=headers, params={"key": KEY})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (401, "unauthorized")
    assert [socket_outcome(locked, route, headers) for route in ("ws", "preview")] == [401, 401]
    assert all(locked.http.get(path).is_success for path in ("/", "/healthz", "/static/main.js"))


@pytest.mark.parametrize("headers", [{"Authorization": f"bearer {KEY}"}, {"X-Moondream-Auth": KEY}])
def test_the_key_opens_http_and_sockets(locked, headers):
    assert locked.http.get("/v1/streams", headers=headers).is_success
    assert socket_outcome(locked, "ws", headers) == 101


def test_clients_send_the_key_in_their_own_ways(locked):
    assert moondream.vl(KEY, f"{locked.url}/v1").query(question="Hi", settings={"max_tokens": 9})["answer"]
    with openai.OpenAI(base_url=f"{locked.url}/v1", api_key=KEY) as client:
        assert client.models.list().data
    Client(locked.url, "a", api_key=KEY).close()
    with pytest.raises(ClientError, match="key is missing or wrong"):
        Client(locked.url, "a")


def test_the_cookie_stands_for_the_key_until_it_expires(locked):
    def outcomes(value, **more):
        headers = {"Cookie": f"{name}={value}", **more}
        return {
            locked.http.get("/v1/streams", headers=headers).status_code,
            socket_outcome(locked, "ws", headers),
        }

    traded = locked.http.post("/v1/session", headers={"Authorization": f"Bearer {KEY}"})
    ((name, cookie),) = traded.cookies.items()
    assert "set-cookie" not in locked.http.post("/v1/session").raise_for_status().headers
    locked.http.cookies.clear()
    assert "HttpOnly; " in traded.headers["set-cookie"] and "SameSite=strict" in traded.headers["set-cookie"]
    assert "k3y" not in cookie and outcomes(cookie) == {200, 101}
    assert outcomes(cookie, Origin="https://other.example") == {403}
    expired, foreign = Key(KEY, 0, ())._signed(str(int(time.time()) - 1)), Key("other", 0, ()).new_cookie()
    signed_out = locked.http.delete("/v1/session", headers={"Cookie": f"{name}={cookie}"})
    assert signed_out.status_code == 204 and f'{name}="";' in signed_out.headers["set-cookie"]
    assert all(outcomes(bad) == {401} for bad in [expired, foreign, f"9{cookie}", "", "."])


def test_the_public_url_names_a_host_and_an_origin(locked):
    def status(host, origin):
        return locked.http.get("/", headers={"Host": host, "Origin": origin}).status_code

    assert (
        status("home.example", "https://home.example") == status("localhost", "https://home.example") == 200
    )
    assert status("www.home.example", "https://home.example") == 403
    assert status("localhost", "http://home.example") == 403


@pytest.mark.parametrize(
    "source",
    [__file__, f"file://{__file__}", "/dev/video0", "concat:a|b", "udp://127.0.0.1:9", "tcp://127.0.0.1:9"],
    ids=["path", "file", "device", "concat", "udp", "tcp"],
)
def test_the_api_takes_only_cameras_on_a_network(server, source):
    refusal = server.http.put("/v1/streams/local", json={"source": source})
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "bad_source")
    assert "rtsp" in refusal.text and server.http.get("/v1/streams/local").status_code == 404


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "0.0.0.0"], "set VLMSTREAM_API_KEY"),
        (["--host", "::"], "set VLMSTREAM_API_KEY"),
        (["--tls-key", __file__], "needs --tls-cert"),
        (["--tls-cert", __file__], "must hold a PEM certificate"),
    ],
)
def test_an_unsafe_start_is_refused(flags, cause, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["vlmstream", "serve", *flags])
    with pytest.raises(SystemExit) as ending:
        main()
    assert ending.value.code == 2 and cause in capsys.readouterr().err


@pytest.mark.peers
def test_no_auth_is_said_aloud(tmp_path):
    with serving(tmp_path / "log", "--host", "0.0.0.0", "--no-auth", ready=False, fake=True) as open_:
        assert open_.http.get("/v1/streams").is_success and "anyone who reaches" in open_.log.read_text()


@pytest.mark.peers
def test_lan_makes_a_key_and_a_certificate_and_keeps_them(tmp_path):
    flags, starts = ["--lan", "--data-dir", tmp_path], []
    for _ in range(2):
        with serving(tmp_path / "log", *flags, ready=False, fake=True) as server:
            key = re.search(r"Open https://\S+/#key=(\S+)", server.log.read_text())[1]
            certificate = tmp_path / "lan/certificate.pem"
            starts.append((key, certificate.read_bytes()))
            trust, bearer = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {key}"}
            assert httpx.post(f"{server.url}/v1/session", verify=trust).status_code == 401
            traded = httpx.post(f"{server.url}/v1/session", verify=trust, headers=bearer)
            assert "Secure" in traded.headers["set-cookie"] and "█" in server.log.read_text()
            with server.socket("a", ssl=trust, additional_headers=bearer) as socket:
                assert next_event(socket, "status")["state"] == "connecting"
                # A session ticket would now and then stall this threaded client's handshake.
                assert socket.socket.version() == "TLSv1.3" and not socket.socket.session.has_ticket
    assert starts[0] == starts[1]
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "lan").iterdir()] == [0o600] * 2


def test_a_new_address_gets_a_new_certificate_and_the_same_key(tmp_path):
    def start(address):
        settings = with_lan_files(Settings(lan=True, data_dir=tmp_path), address)
        return settings.api_key.get_secret_value(), settings.tls_cert.read_bytes()

    first, moved = start("192.0.2.1"), start("192.0.2.2")
    assert first[0] == moved[0] and first[1] != moved[1] and start("192.0.2.2") == moved
