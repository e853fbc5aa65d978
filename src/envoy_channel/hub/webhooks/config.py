"""Which webhooks a hub takes, and under which secrets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from envoy_channel.net import local_hub
from envoy_channel.settings.location import read_small_file
from envoy_channel.util.errors import EnvoyError

SECRET_VARIABLES = {"github": "ENVOY_GITHUB_WEBHOOK_SECRET", "slack": "ENVOY_SLACK_SIGNING_SECRET"}


@dataclass(frozen=True)
class Policy:
    """What counts as a mention on GitHub, and who else counts as a collaborator."""

    mention: str = "@legion"
    trusted: frozenset[str] = frozenset()
    """Logins, in lower case. GitHub never calls a bot a collaborator."""

    def is_mentioned(self, text: str) -> bool:
        # A full stop ends the name unless more of a host name follows it.
        pattern = rf"(?<![\w@.]){re.escape(self.mention)}(?![\w@-]|\.\w)"
        return re.search(pattern, text, re.IGNORECASE) is not None


def secret_file(env: Mapping[str, str], service: str) -> str:
    """Where the local hub looks, on each request, so that it needs no restart."""
    return local_hub.path(env, f"{service}-webhook-secret")


class Config:
    """A service is on when it has a secret. No request is ever taken unsigned."""

    def __init__(self, env: Mapping[str, str], *, local: bool) -> None:
        self._env = env
        self._local = local
        self._listed = _names(env.get("ENVOY_WEBHOOKS", ""))
        self._given: dict[str, bytes] = {}
        self.policy = Policy(
            mention=env.get("ENVOY_GITHUB_MENTION_TRIGGER", "").strip() or Policy.mention,
            trusted=_names(env.get("ENVOY_GITHUB_TRUSTED_LOGINS", "")),
        )
        self.problems: list[str] = []
        """Settings that leave a webhook off although someone meant it to be on."""
        for service in sorted(self._listed or SECRET_VARIABLES):
            try:
                self._given[service] = self._from_variables(service)
            except EnvoyError as error:
                self.problems.append(str(error))

    def secrets(self, service: str) -> list[bytes]:
        if self._listed and service not in self._listed:
            return []
        found = [self._given.get(service, b"")]
        if self._local:
            try:
                found.append(_read(secret_file(self._env, service)))
            except OSError:
                pass
        return [secret for secret in found if secret]

    def _from_variables(self, service: str) -> bytes:
        variable = SECRET_VARIABLES.get(service)
        if variable is None:
            raise EnvoyError(f"ENVOY_WEBHOOKS names {service!r}; this hub takes github and slack")
        path = self._env.get(f"{variable}_FILE")
        try:
            secret = _read(path) if path else self._env.get(variable, "").strip().encode()
        except OSError as error:
            raise EnvoyError(f"{variable}_FILE ({path}): {error.strerror}") from error
        if not secret and (path or self._listed):
            raise EnvoyError(f"the {service} webhook needs a secret in {variable} or its _FILE")
        return secret


def _read(path: str) -> bytes:
    return read_small_file(path).decode("utf-8-sig", errors="replace").strip().encode()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().replace(",", " ").split())
