"""Which certificates are trusted: the one pinned for a team's hub, or else the system's."""

from __future__ import annotations

import functools
import os

from envoy_channel.util import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from collections.abc import Mapping


def path(env: Mapping[str, str], host: str, port: int) -> str:
    """Where `join` saves the certificate of the hub at that address."""
    name = files.file_name(f"{host.lower()}_{port}")
    return os.path.join(files.config_home(env), "certificates", f"{name}.pem")


def trust(host: str, port: int) -> ssl.SSLContext:
    """The same object for as long as the pin stays the same."""
    try:
        with open(path(os.environ, host, port), encoding="ascii", errors="ignore") as file:
            return _pinned(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return _system(os.environ.get("SSL_CERT_FILE"))


@functools.cache
def _system(authorities: str | None) -> ssl.SSLContext:
    """OpenSSL reads the variable that names other `authorities` by itself."""
    import ssl

    return ssl.create_default_context()


@functools.cache
def _pinned(certificate: str) -> ssl.SSLContext:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.load_verify_locations(cadata=certificate)
    except (ssl.SSLError, ValueError):
        pass  # A damaged pin trusts nobody.
    return context
