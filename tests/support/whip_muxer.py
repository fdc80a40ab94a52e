"""FFmpeg's own WHIP muxer, as a program: whip_muxer.py URL PROFILE IMAGE sends the image as H.264."""

import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import av
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image

url, profile, image = sys.argv[1:]

# Built with GnuTLS, as in PyAV, the muxer would make its key on P-224, a curve that OpenSSL refuses for DTLS.
key, name, now = (
    ec.generate_private_key(ec.SECP256R1()),
    x509.Name.from_rfc4514_string("CN=a"),
    datetime.now(UTC),
)
certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
files = {"cert_file": f"{image}.crt", "key_file": f"{image}.key"}
pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
Path(files["cert_file"]).write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem))
Path(files["key_file"]).write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))

frame = av.VideoFrame.from_image(Image.open(image))
with av.open(url, "w", format="whip", container_options=files | {"handshake_timeout": "60000"}) as out:
    track = out.add_stream("libx264", 10, {"profile": profile, "tune": "zerolatency", "bf": "0", "g": "10"})
    track.width, track.height = frame.width, frame.height
    for frame.pts in count():
        out.mux(track.encode(frame))
        time.sleep(0.1)
