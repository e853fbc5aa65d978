"""The certificate that a hub makes for itself when it is given none. Invitations pin it."""

import hashlib
import os
import ssl
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

FILE = "certificate.pem"
_PEM = serialization.Encoding.PEM


def provide(path: str) -> None:
    """Make a certificate and its key at `path`, unless they are there."""
    if not os.path.exists(path):
        files.replace_file(path, _make(), durable=True)


def check(path: str, key_path: str | None) -> str:
    """The pin of a usable certificate; empty if an authority has signed it."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key_path, password="")
        with open(path, "rb") as file:
            certificate = x509.load_pem_x509_certificate(file.read())
    except (OSError, ValueError) as error:
        raise EnvoyError(
            f"cannot use the certificate {path} with its key, which must be PEM files with no "
            f"password: {error}"
        ) from error
    if certificate.issuer != certificate.subject:
        return ""
    return hashlib.sha256(certificate.public_bytes(serialization.Encoding.DER)).hexdigest()


def _make() -> bytes:
    """It names no host and all but never expires: the pin alone says whose it is."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "claude-envoy team hub")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 1, 1, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    unencrypted = serialization.NoEncryption()
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, unencrypted)
    return certificate.public_bytes(_PEM) + secret
