"""`127.1` is loopback, spelt so that it counts as a public host's name."""

import asyncio
import base64
import ipaddress
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import ciphers, hashes, padding, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from typer.testing import CliRunner

from stream_service.cli.main import app
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.frame import Frame
from stream_service.sources.reader import follow
from stream_service.watching.run import Run
from tests.support.cameras import MediaServer, NoWaiting, http_camera
from tests.support.pictures import encode, flat, write_clip


def make_certificate(file, address):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, file.stem)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    return certificate.public_bytes(pem)


@pytest.fixture
def pems(tmp_path, monkeypatch):
    """Three certificates: a good one, a trusted one for another host, and one that nobody vouches for."""
    files = {name: tmp_path / f"{name}.pem" for name in ("good", "misnamed", "unknown")}
    trusted = make_certificate(files["good"], "127.0.0.1") + make_certificate(files["misnamed"], "127.0.0.2")
    make_certificate(files["unknown"], "127.0.0.1")
    (tmp_path / "trusted.pem").write_bytes(trusted)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    monkeypatch.setenv("no_proxy", "*")
    return files


def read(url, amount=1, **fields):
    items = follow(
        replace(parse_source(url), **fields), Limits(), NoWaiting(), live=True, retry_first_connection=True
    )
    with closing(items):
        return list(islice(items, amount))


def refusal(url, **fields):
    (status,) = read(url, **fields)
    assert not isinstance(status, Frame) and "verify_tls" in status.reason, status
    return status.reason


def works(url, **fields):
    return any(isinstance(item, Frame) for item in read(url, 2, **fields))


def still(_):
    return "image/jpeg", encode(flat(9))


def files_in(folder, asked=None):
    def respond(request):
        if asked is not None:
            asked.append(request)
        data = (folder / request.path.rpartition("/")[2]).read_bytes()
        first, _, last = request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return "application/x-mpegurl", data[int(first) : int(last or len(data)) + 1]

    return respond


def write_playlist(folder, **options):
    options |= {"hls_time": "1", "hls_list_size": "0"}
    write_clip(folder / "live.m3u8", [flat(2 * index) for index in range(50)], 25, options=options)
    return folder / "live.m3u8"


@pytest.mark.parametrize(
    ("hosts", "is_checked"),
    [
        ("192.168.1.9 10.0.0.2:8443 100.64.0.1 169.254.1.1 [::1] [fe80::1%eth0]:443 [fd00::1]", False),
        ("localhost door DOOR.local. nvr.lan:7441 nvr.home.arpa nvr.internal", False),
        ("8.8.8.8 [2606:4700::1]:443 cameras.example door.local.example notlocal.example 134744072", True),
    ],
)
def test_only_a_local_host_goes_unchecked(hosts, is_checked):
    for host in hosts.split():
        assert parse_source(f"https://{host}/a?b").checks_certificates == is_checked, host


def test_a_public_https_source_is_checked_before_anything_is_sent(pems):
    asked = []
    with http_camera(
        lambda request: asked.append(request) or still(request), certificate=pems["unknown"]
    ) as url:
        public = url.replace("127.0.0.1", "127.1")
        assert "self-signed" in refusal(f"{public}/a.jpg") and not asked
        assert works(f"{public}/a.jpg", verify_tls=False) and works(f"{url}/a.jpg")


def test_doctor_and_watch_take_the_flag_both_ways(pems, monkeypatch):
    for check in ("check_device", "check_dtype", "check_kernels", "check_model"):
        monkeypatch.setattr(f"engine.checkup.{check}", lambda *_: "not tried")

    def run(*arguments):
        return CliRunner().invoke(app, arguments)

    with http_camera(still, certificate=pems["unknown"]) as url:
        local, public = f"{url}/a.jpg", f"{url.replace('127.0.0.1', '127.1')}/a.jpg"
        for arguments in ([local], [public, "--no-verify-tls"]):
            assert "ok      source" in run("doctor", *arguments).stdout
        for arguments in ([public], [local, "--verify-tls"]):
            assert "FAILED  source: its certificate was refused" in run("doctor", *arguments).stdout
            assert "its certificate was refused" in str(run("watch", *arguments).exception)
        monkeypatch.setattr(Run, "_with_models", lambda *_: asyncio.sleep(0))  # it follows the first frame
        assert run("watch", local).exit_code == run("watch", public, "--no-verify-tls").exit_code == 0
    assert isinstance(run("doctor", "--verify-tls").exception, InputError)


def test_the_hosts_name_and_each_redirect_are_checked(pems):
    with (
        http_camera(still, certificate=pems["good"]) as good,
        http_camera(still, certificate=pems["misnamed"]) as misnamed,
        http_camera(lambda request: request.path[1:], certificate=pems["good"]) as redirect,
    ):
        assert works(f"{redirect}/{good}/a.jpg", verify_tls=True)
        assert "mismatch" in refusal(f"{misnamed}/a.jpg", verify_tls=True)
        assert "mismatch" in refusal(f"{redirect}/{misnamed}/a.jpg", verify_tls=True)


@pytest.mark.parametrize("first_bad", [0, 1])
def test_a_playlists_segments_are_checked(pems, tmp_path, first_bad):
    playlist, asked = write_playlist(tmp_path), []
    with (
        http_camera(files_in(tmp_path)) as url,
        http_camera(files_in(tmp_path, asked), certificate=pems["unknown"]) as unknown,
    ):
        playlist.write_text(playlist.read_text().replace(f"live{first_bad}", f"{unknown}/live{first_bad}"))
        items = read(f"{url}/live.m3u8".replace("127.0.0.1", "127.1"), 30)
    assert not asked and "self-signed" in next(item for item in items if not isinstance(item, Frame)).reason


@pytest.mark.parametrize("kind", ["plain", "ranges", "encrypted", "fmp4"])
def test_a_checked_playlist_plays_whole_after_a_redirect_and_a_login(pems, tmp_path, kind):
    options = {"ranges": {"hls_flags": "single_file"}, "fmp4": {"hls_segment_type": "fmp4"}}
    playlist = write_playlist(tmp_path, **options.get(kind, {}))
    if kind == "encrypted":
        (tmp_path / "key").write_bytes(key := bytes(range(16)))
        playlist.write_text(
            playlist.read_text().replace("#EXTINF", '#EXT-X-KEY:METHOD=AES-128,URI="key"\n#EXTINF', 1)
        )
        for number, segment in enumerate(sorted(tmp_path.glob("*.ts"))):
            cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(number.to_bytes(16)))
            padder = padding.PKCS7(128).padder()
            segment.write_bytes(
                cipher.encryptor().update(padder.update(segment.read_bytes()) + padder.finalize())
            )

    def respond(request):
        if request.path == "/start.m3u8":
            return "/moved/live.m3u8"
        if request.path.endswith(".m3u8") or request.headers["Authorization"] == login:
            return files_in(tmp_path)(request) if request.path.startswith("/moved/") else 404
        return 401

    login = f"Basic {base64.b64encode(b'cam:secret').decode()}"
    with http_camera(respond, certificate=pems["good"]) as url:
        frames = read(f"{url}/start.m3u8", 60, verify_tls=True, username="cam", password="secret")
    assert [frame.pts for frame in frames] == [index / 25 for index in range(50)]


def test_a_checked_playlist_gives_no_login_to_another_server_and_opens_no_file(pems, tmp_path):
    playlist, logins = write_playlist(tmp_path), []
    with (
        http_camera(files_in(tmp_path), certificate=pems["good"]) as url,
        http_camera(lambda request: logins.append(request.headers["Authorization"]) or 401) as other,
    ):
        text = playlist.read_text().replace("live0", f"{other}/live0")
        playlist.write_text(text.replace("live1", f"file:{tmp_path}/live1"))
        assert not works(f"{url}/live.m3u8", verify_tls=True, username="cam", password="secret")
    assert set(logins) == {None}


def test_rtsps_and_rtmps_are_checked(pems, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [flat(index) for index in range(25)])
    with MediaServer(tmp_path, certificate=pems["good"], transports=["tcp"]) as server:
        server.publish(clip, "app/live")
        for scheme, port in server.tls_ports.items():
            assert "mismatch" in refusal(f"{scheme}://127.1:{port}/app/live")
            assert works(f"{scheme}://127.0.0.1:{port}/app/live", verify_tls=True)
