"""Tokens and seeds, from variables, files and commands. No error quotes one."""

from collections.abc import Mapping

from envoy_channel.settings.addresses import origin
from envoy_channel.settings.location import read_small_file
from envoy_channel.settings.outcomes import SettingsError


class NotRunYet(SettingsError):
    """The value is a `!command`, which the caller chose not to wait for."""


def checked(value: str, source: str) -> str:
    """`value`, if it can stand in a header or a NATS handshake."""
    if not value:
        raise SettingsError(f"{source} is empty")
    if " " in value or not value.isprintable() or not value.isascii():
        raise SettingsError(f"{source} holds whitespace, a control character or non-ASCII text")
    return value


def from_variables(env: Mapping[str, str], variable: str) -> str | None:
    """The file that `<variable>_FILE` names, else `variable`. A bad file never falls back."""
    if path := env.get(f"{variable}_FILE"):
        source = f"{variable}_FILE ({path})"
        try:
            text = read_small_file(path).decode("utf-8-sig", errors="replace")
        except OSError as error:
            raise SettingsError(f"{source} cannot be read: {error.strerror}") from None
        return checked(text.strip(), source)
    value = env.get(variable)
    return checked(value, variable) if value else None


def from_file(
    env: Mapping[str, str], path: str, field: str, written: str, *, run_commands: bool = True
) -> str:
    """The value `written` for `field` in the user's own file, or its command's output."""
    if not written.startswith("!"):
        return checked(written, f"{path}: {field}")
    from envoy_channel.settings import command_cache

    # Hooks and `dispatch` need this one many times a session. The server keeps the others itself.
    share = field == "dispatch.token"
    outcome = command_cache.outcome(env, path, written[1:], run=run_commands, share=share)
    if outcome is None:
        raise NotRunYet(f"{path}: the command for {field} has not run yet")
    if outcome.failure:
        # What it wrote to stderr may hold the secret, and was not kept.
        advice = "run it in that folder to see why"
        raise SettingsError(f"{path}: the command for {field} {outcome.failure} ({advice})")
    return checked(outcome.output, f"{path}: the output of the command for {field}")


def require_same_server(path: str, section: str, written_url: str, url: str) -> None:
    """A token in a file goes only to the server written beside it."""
    if origin(url) != origin(written_url):
        prefix = section.upper()
        raise SettingsError(
            f"{path}: {section}.token is for {origin(written_url)}, but {prefix}_URL names "
            f"{origin(url)}; set {prefix}_TOKEN_FILE or {prefix}_TOKEN for that server"
        )
