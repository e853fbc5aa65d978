"""The links in a reply: which stay links, and which only work inside a network.

It works on text alone, and never resolves a name or opens a connection.
"""

import html
import re
import socket
import unicodedata
from collections.abc import Collection, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from stringprep import in_table_b1 as is_ignored_in_names
from urllib.parse import unquote

_NETWORKS = [
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.168.0.0/16", "::/96", "fc00::/7", "fe80::/10"),
    )
]
# Slack writes a link as <url|label>.
_AUTHORITY = re.compile(r"(?=https?:[/\\]+([^\s/\\?#<>|]+))", re.IGNORECASE)
_HOST = re.compile(r"\[[^\]]*\]|[^:]*")
_BARE_HOST = re.compile(
    r"\[[0-9a-f:.]*:[0-9a-f:.]*\]|(?<![a-z0-9-])[a-z0-9-]+(?:(?:\.[a-z0-9-]+)+|(?=:[0-9]))"
)
_PUNCTUATION = ".,;:!?'\"`)]}*_~"
# A link, or a mention of one person or channel. `<!channel>` and its like call on everyone.
_MARKUP = re.compile(r"<((?:https?://|mailto:)[^\s<>|]+(?:\|[^<>\n]+)?|[@#][UWCG][A-Z0-9]+)>")


def escape(text: str) -> str:
    """`text` as Slack takes it, so that readers see each `&`, `<` and `>` that is not markup."""
    pieces = [html.escape(piece, quote=False) for piece in _MARKUP.split(text)]
    pieces[1::2] = [f"<{markup}>" for markup in pieces[1::2]]
    return "".join(pieces)


def internal_host(text: str, private_hosts: Collection[str] = ()) -> str | None:
    """The first internal host in Slack markup. `private_hosts` are further names to refuse."""
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    for host in _linked_hosts(text):
        address = _address(host) or _short_ipv4(host)
        single_label = address is None and "." not in host
        if single_label or _is_internal(host, address, private_hosts):
            return host
    # Read as a browser would, "0.5" and "10.2" would be addresses. So these count as written.
    for found in _BARE_HOST.finditer(text.lower()):
        if _is_internal(host := found[0].strip("[]"), _address(host), private_hosts):
            return host
    return None


def _linked_hosts(text: str) -> Iterator[str]:
    for link in _AUTHORITY.finditer(text):
        found = _HOST.match(link[1].rpartition("@")[2])
        written = found[0] if found else ""
        # Whether a sentence's last marks belong to the link depends on who reads it.
        for spelling in (written, written.rstrip(_PUNCTUATION)):
            if host := _as_a_browser_reads(spelling):
                yield host


def _as_a_browser_reads(host: str) -> str:
    host = "".join(c for c in unquote(host) if not is_ignored_in_names(c))
    host = unicodedata.normalize("NFKC", host).lower().replace("\N{IDEOGRAPHIC FULL STOP}", ".")
    return host.strip("[]").rstrip(".")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _short_ipv4(host: str) -> IPv4Address | None:
    """Browsers also take octal, hex and fewer than four parts."""
    try:
        return IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _is_internal(
    host: str, address: IPv4Address | IPv6Address | None, private_hosts: Collection[str]
) -> bool:
    if host in private_hosts:
        return True
    if address is not None:
        return any(address in network for network in _NETWORKS)
    return host.endswith((".svc", ".cluster.local")) or ".svc." in host
