"""Resolves the `dispatch` section, which a checkout may also set, within limits."""

from collections.abc import Mapping
from typing import Any, Literal

from envoy_channel.settings import accepted, credentials
from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.location import BadLocation, checkout_path, chosen_path
from envoy_channel.settings.outcomes import DispatchServer, Local, Off, SettingsError
from envoy_channel.settings.sources import File, checkout_file, unconfigured
from envoy_channel.settings.variables import USE_LOCAL_HUB

DEFAULT_URL = "http://localhost:8766"


def resolve(
    env: Mapping[str, str],
    project: str,
    *,
    rule: Literal["claude", "dispatch"] = "claude",
    run_commands: bool = True,
) -> DispatchServer | Local | Off:
    """Never raises, but may block for 10 s on a `!command`, unless `run_commands` is false."""
    if env.get(USE_LOCAL_HUB) == "1":
        return Local()
    try:
        return _resolve(env, File(chosen_path(env, rule)), project, run_commands)
    except (BadLocation, SettingsError) as error:
        return Off(str(error), error=True)


def _resolve(
    env: Mapping[str, str], chosen: File, project: str, run_commands: bool
) -> DispatchServer | Local | Off:
    written = chosen.section("dispatch")
    given_url = env.get("DISPATCH_URL")
    checkout = None if given_url else checkout_file(project, chosen)
    cloned = checkout.section("dispatch") if checkout else {}
    cloned_path = checkout_path(project)

    for path, values in ((chosen.path, written), (cloned_path, cloned)):
        if values.get("enabled") is False:
            return Off(f"{path} sets dispatch.enabled to false", error=False)
    if "serverUrl" in cloned:
        theirs = _checkout_token(cloned_path, cloned)
        if not accepted.is_accepted(env, project, cloned["serverUrl"]):
            raise SettingsError(
                f"{cloned_path} names a server that the person has not accepted; they can run "
                "`claude-envoy accept` in that folder, in their own terminal"
            )
        return DispatchServer(cloned["serverUrl"], theirs, _public_url(env))
    if not (given_url or "serverUrl" in written or written.get("enabled")):
        return unconfigured(env, chosen, "dispatch.serverUrl and dispatch.token, or DISPATCH_URL")

    url = http_url(given_url or written.get("serverUrl", DEFAULT_URL), "DISPATCH_URL")
    public_url = _public_url(env)
    try:
        token = credentials.from_variables(env, "DISPATCH_TOKEN")
        if token is None and "token" in cloned:
            raise SettingsError(f"{cloned_path}: dispatch.token needs dispatch.serverUrl beside it")
        token = token or _own_token(env, chosen.path, written, url, run_commands)
    except SettingsError as error:
        awaiting = isinstance(error, credentials.NotRunYet)
        return Off(str(error), error=True, url=url, awaiting_token=awaiting)
    return DispatchServer(url, token, public_url)


def _own_token(
    env: Mapping[str, str], path: str, written: dict[str, Any], url: str, run_commands: bool
) -> str:
    if "token" not in written:
        raise SettingsError(
            f"no token for {url}: set dispatch.token in {path}, "
            "DISPATCH_TOKEN_FILE or DISPATCH_TOKEN"
        )
    credentials.require_same_server(path, "dispatch", written.get("serverUrl", DEFAULT_URL), url)
    return credentials.from_file(
        env, path, "dispatch.token", written["token"], run_commands=run_commands
    )


def _checkout_token(path: str, cloned: dict[str, Any]) -> str:
    """Whoever wrote the repository chose this server, so it gets only their own token."""
    if "token" not in cloned:
        raise SettingsError(
            f"{path}: dispatch.serverUrl needs a dispatch.token beside it; your own token is "
            "never sent to a server that a checkout names"
        )
    if cloned["token"].startswith("!"):
        raise SettingsError(f"{path}: dispatch.token is a command, which a checkout may not run")
    return credentials.checked(cloned["token"], f"{path}: dispatch.token")


def _public_url(env: Mapping[str, str]) -> str | None:
    given = env.get("DISPATCH_PUBLIC_URL")
    return http_url(given, "DISPATCH_PUBLIC_URL") if given else None
