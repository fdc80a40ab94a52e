"""Makes and stores the API key and the certificate of `--lan`. A phone's camera needs HTTPS."""

import ipaddress
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import ifaddr
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from pydantic import SecretStr

from stream_service.errors import InputError
from stream_service.settings.model import Settings

_VIRTUAL = ("docker", "br-", "veth", "virbr", "vmnet", "tun", "wg", "tailscale")
_LIFE = timedelta(days=820)  # Apple's devices refuse more than 825
_RENEW_BEFORE = timedelta(days=30)


def lan_address() -> str:
    """Returns the address by which a phone most likely reaches this machine."""
    found = [(adapter.name, ip.ip) for adapter in ifaddr.get_adapters() for ip in adapter.ips]
    ranked = [
        (ip.startswith(("127.", "169.254.")), name.startswith(_VIRTUAL), not ip.startswith("192.168."), ip)
        for name, ip in found
        if isinstance(ip, str)
    ]
    return min(ranked)[-1] if ranked else "127.0.0.1"


def with_lan_files(settings: Settings, address: str) -> Settings:
    """Returns the settings with a stored key and certificate, where the user gave none."""
    folder = settings.data_folder / "lan"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    name = socket.gethostname().lower().partition(".")[0]
    names = [name, f"{name}.local"] if name.isascii() and name else []
    update: dict[str, object] = {"allowed_hosts": [*settings.allowed_hosts, *names]}
    if not (settings.api_key or settings.no_auth):
        update["api_key"] = _api_key(folder / "api-key")
    if not settings.tls_cert:
        update["tls_cert"] = _certificate(folder / "certificate.pem", address, names)
    return settings.model_copy(update=update)


def _api_key(file: Path) -> SecretStr:
    if not file.exists():
        _write_privately(file, f"{secrets.token_urlsafe(24)}\n".encode())
    try:
        return Settings.model_validate({"api_key": file.read_text("utf-8-sig")}).api_key or SecretStr("")
    except ValueError:
        raise InputError("bad_settings", f"{file} holds no key; delete it to have a new one made") from None


def _certificate(file: Path, address: str, names: list[str]) -> Path:
    """Returns a file with a certificate and its private key, made anew if it is old or lacks the address."""
    now = datetime.now(UTC)
    with suppress(FileNotFoundError, ValueError, x509.ExtensionNotFound):
        kept = x509.load_pem_x509_certificate(file.read_bytes())
        covered = kept.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if _name(address) in list(covered) and kept.not_valid_after_utc > now + _RENEW_BEFORE:
            return file
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "vlmstream")])
    every_name = map(_name, dict.fromkeys([address, "127.0.0.1", "localhost", *names]))
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(every_name), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    _write_privately(file, certificate.public_bytes(pem) + private)
    return file


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write_privately(file: Path, data: bytes) -> None:
    """Writes a file atomically, and so that only its owner can read it."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
