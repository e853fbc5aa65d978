"""Resolves the `envoy` section: the listener, its token, and the way in from NATS."""

from collections.abc import Mapping
from typing import Any, Literal

from envoy_channel.settings import credentials
from envoy_channel.settings.addresses import http_url, same_nats_servers
from envoy_channel.settings.location import BadLocation, chosen_path
from envoy_channel.settings.outcomes import Deployment, Local, Off, SettingsError
from envoy_channel.settings.sources import File, unconfigured
from envoy_channel.settings.variables import USE_LOCAL_HUB

DEFAULT_URL = "http://127.0.0.1:9020"
NO_SERVERS = "Envoy has no NATS server (envoy.natsUrls, ENVOY_NATS_URL)"


def resolve(
    env: Mapping[str, str], *, rule: Literal["claude", "command"] = "claude", inbound: bool = True
) -> Deployment | Local | Off:
    """Never raises, but may block for 10 s on each `!command`.

    A caller that opens no NATS connection passes `inbound=False`, and no seed is resolved.
    """
    if env.get(USE_LOCAL_HUB) == "1":
        return Local()
    try:
        return _resolve(env, File(chosen_path(env, rule)), inbound)
    except (BadLocation, SettingsError) as error:
        return Off(str(error), error=True)


def _resolve(env: Mapping[str, str], chosen: File, inbound: bool) -> Deployment | Local | Off:
    written = chosen.section("envoy")
    if written.get("enabled") is False:
        return Off(f"{chosen.path} sets envoy.enabled to false", error=False)
    in_file = any(written.get(key) for key in ("url", "natsUrls", "enabled"))
    if not (in_file or env.get("ENVOY_URL") or env.get("ENVOY_NATS_URL")):
        return unconfigured(env, chosen, "envoy.url and envoy.natsUrls, or ENVOY_URL")

    written_url = written.get("url", DEFAULT_URL)
    url = http_url(env["ENVOY_URL"], "ENVOY_URL") if env.get("ENVOY_URL") else written_url
    token = credentials.from_variables(env, "ENVOY_TOKEN")
    if token is None and "token" in written:
        credentials.require_same_server(chosen.path, "envoy", written_url, url)
        token = credentials.from_file(env, chosen.path, "envoy.token", written["token"])

    if not inbound:
        return Deployment(url, token, inbound_off="this command only sends")
    listed = tuple(filter(None, map(str.strip, env.get("ENVOY_NATS_URL", "").split(","))))
    servers = listed if env.get("ENVOY_NATS_URL") else written.get("natsUrls", ())
    if not servers:
        return Deployment(url, token, inbound_off=NO_SERVERS)
    try:
        return Deployment(url, token, servers, _seed(env, chosen.path, written, servers))
    except SettingsError as error:
        return Deployment(url, token, inbound_off=str(error))


def _seed(
    env: Mapping[str, str], path: str, written: dict[str, Any], servers: tuple[str, ...]
) -> str | None:
    for variable in ("NATS_NKEY_SEED_FILE", "NATS_NKEY_SEED"):
        if variable in env:
            # An empty one is a secret that failed to load, not a wish to connect without any.
            if not (value := env[variable].strip()):
                raise SettingsError(f"{variable} is set but empty")
            return credentials.from_variables({variable: value}, "NATS_NKEY_SEED")
    if "natsSeed" not in written:
        return None
    if not same_nats_servers(servers, written.get("natsUrls", ())):
        raise SettingsError(
            f"{path}: envoy.natsSeed is for the servers in envoy.natsUrls, but ENVOY_NATS_URL "
            "names others; set NATS_NKEY_SEED_FILE or NATS_NKEY_SEED for those"
        )
    return credentials.from_file(env, path, "envoy.natsSeed", written["natsSeed"])
