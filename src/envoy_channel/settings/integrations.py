"""Resolves the `github` and `slack` sections. A checkout's own file has no say in them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from envoy_channel.settings import credentials
from envoy_channel.settings.addresses import http_url, origin
from envoy_channel.settings.location import chosen_path
from envoy_channel.settings.outcomes import SettingsError
from envoy_channel.settings.sources import File

SLACK_URL = "https://slack.com/api"
SLACK_VARIABLES = {"botToken": "ENVOY_SLACK_BOT_TOKEN", "appToken": "ENVOY_SLACK_APP_TOKEN"}


class SlackAccess(NamedTuple):
    url: str
    token: str | None

    def __repr__(self) -> str:
        return f"SlackAccess(url={self.url!r})"


def github_repositories(env: Mapping[str, str]) -> tuple[str, ...]:
    """Those that sessions may follow besides their project's remotes, as `[host/]owner/name`."""
    named: tuple[str, ...] = File(chosen_path(env)).section("github").get("repositories", ())
    return named


def slack(
    env: Mapping[str, str], key: Literal["botToken", "appToken"], *, read_file: bool = True
) -> SlackAccess:
    """Slack's API, with one of its tokens if that is set. May block for 10 s on a `!command`."""
    path = chosen_path(env)
    written = File(path).section("slack") if read_file else {}
    written_url = written.get("apiUrl", SLACK_URL)
    url = http_url(env.get("SLACK_POST_API_URL") or written_url, "SLACK_POST_API_URL")
    parts = urlsplit(url)
    if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise SettingsError("SLACK_POST_API_URL or slack.apiUrl must be https, or on this machine")

    token = credentials.from_variables(env, SLACK_VARIABLES[key])
    if token is None and key in written:
        if origin(url) != origin(written_url):
            raise SettingsError(
                f"{path}: slack.{key} is for {origin(written_url)}, but SLACK_POST_API_URL names "
                f"{origin(url)}; set {SLACK_VARIABLES[key]} for that server"
            )
        token = credentials.from_file(env, path, f"slack.{key}", written[key])
    return SlackAccess(url, token)
