"""What `envoy.json` may hold. A problem is named by key or position, never by content."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.outcomes import SettingsError


def parse(data: bytes) -> dict[str, Any]:
    """The top-level object. Raises for a fault that belongs to no one section."""
    try:
        document = json.loads(data, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        rules = "it takes straight double quotes, and no comments or trailing commas"
        raise SettingsError(f"not valid JSON at {where} ({rules})") from None
    except UnicodeError:
        raise SettingsError("not valid JSON: save it as UTF-8") from None
    except (ValueError, RecursionError):
        raise SettingsError("not valid JSON") from None
    if not isinstance(document, dict):
        raise SettingsError("must hold a JSON object")
    if "natsUrls" in document:
        raise SettingsError("natsUrls is not read at the top level: move it to envoy.natsUrls")
    _text(document.get("$schema", ""), "$schema")
    for key in document:
        # Ignoring it as unknown would quietly send a team's session to the local hub.
        if key not in SECTIONS and (meant := key.strip().lower()) in SECTIONS:
            raise SettingsError(f'{_shown(key)} must be spelled "{meant}"')
    return document


def section(document: dict[str, Any], name: str) -> dict[str, Any]:
    """The checked values of one section. Raises for its first bad key."""
    given = document.get(name, {})
    checks = SECTIONS[name]
    if not isinstance(given, dict):
        raise SettingsError(f"{name} must be an object")
    values = {}
    for key, value in given.items():
        if key not in checks:
            known = ", ".join(checks)
            raise SettingsError(f"{name}.{_shown(key)} is not a setting ({name} takes {known})")
        values[key] = checks[key](value, f"{name}.{key}")
    return values


def unread_keys(document: dict[str, Any]) -> list[str]:
    """The first few top-level keys that mean nothing here, safe to show."""
    return [_shown(key) for key in document if key not in (*SECTIONS, "$schema")][:3]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _shown(key: str) -> str:
    """A checkout chooses its keys, and the error reaches a terminal and the model."""
    return "".join(c if c.isascii() and (c.isalnum() or c in "_-$") else "?" for c in key[:24])


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise SettingsError(f"{name} must be true or false, without quotes")
    return value


def _text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise SettingsError(f"{name} must be a string")
    return value


def _url(value: object, name: str) -> str:
    return http_url(_text(value, name), name)


def _servers(value: object, name: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(s, str) and s.strip() for s in value):
        raise SettingsError(f"{name} must be a list of addresses, none of them empty")
    return tuple(server.strip() for server in value)


def _repositories(value: object, name: str) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        named = tuple(each.strip() for each in value)
        if all(re.fullmatch(r"([\w.-]+/){1,2}[\w.-]+", each, re.ASCII) for each in named):
            return named
    raise SettingsError(f'{name} must be a list of names such as "owner/repo" or "host/owner/repo"')


SECTIONS: dict[str, dict[str, Callable[[object, str], object]]] = {
    "dispatch": {"enabled": _flag, "serverUrl": _url, "token": _text},
    "envoy": {
        "enabled": _flag,
        "url": _url,
        "natsUrls": _servers,
        "token": _text,
        "natsSeed": _text,
    },
    "github": {"repositories": _repositories},
    "slack": {"apiUrl": _url, "botToken": _text, "appToken": _text},
}
