"""Checks a reply, and posts it with the token from the settings or else from `agent-secrets`."""

import contextlib
import json
import os
import shutil
import signal
from collections.abc import Mapping
from tempfile import TemporaryFile
from urllib.parse import urlsplit

import anyio

from envoy_channel import programs
from envoy_channel.mcp_server.slack import api, links
from envoy_channel.net import blocking
from envoy_channel.protocol.http import Json
from envoy_channel.settings import integrations
from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.location import chosen_path
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head, one_line, printable

SECONDS = 30.0
_WITHHELD = {75: "is awaiting approval", 77: "was denied"}


async def post(env: Mapping[str, str], *, channel: str, thread_ts: str, text: str) -> Json:
    """Returns `{channel, thread_ts, ts}`. An error says whether the reply may be out."""
    if host := links.internal_host(text, _private_hosts(env)):
        raise EnvoyError(
            f"the text names the internal address {host!r}; use a public link or leave it out. "
            "Nothing was posted"
        )
    message = {"channel": channel, "thread_ts": thread_ts, "text": links.escape(text)}
    slack = await anyio.to_thread.run_sync(integrations.slack, env, "botToken")
    if slack.token:
        exchange = api.post_message(slack.url, slack.token, message)
        return await anyio.to_thread.run_sync(blocking.run, exchange)

    broker = shutil.which("agent-secrets", path=env.get("PATH", ""))
    if broker is None:
        raise EnvoyError(
            f"slack_post has no token: slack.botToken is not set in {chosen_path(env)}, and "
            "agent-secrets is not on PATH. Nothing was posted"
        )
    reason = printable(one_line(f"Reply in Slack channel {channel}, thread {thread_ts}"))
    argv = [broker, api.TOKEN_NAME, "--reason", reason, "--wait", "0s", "--"]
    argv += [*programs.command("slack"), slack.url]
    return _outcome(*await _run(argv, env, json.dumps(message).encode()))


def _private_hosts(env: Mapping[str, str]) -> set[str]:
    """Dispatch's own host, when people reach it under another."""
    names = ("DISPATCH_URL", "DISPATCH_PUBLIC_URL")
    if not all(env.get(name) for name in names):
        return set()
    own, public = (urlsplit(http_url(env[name], name)).hostname or "" for name in names)
    return {own.rstrip(".")} - {public.rstrip(".")}


async def _run(
    argv: list[str], env: Mapping[str, str], message: bytes
) -> tuple[int | None, bytes, bytes]:
    """The status (None if it ran out of time), stdout and stderr."""
    # Files, since a pipe stays open for as long as any child of the broker lives.
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(message)
        stdin.seek(0)
        try:
            process = await anyio.open_process(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=dict(env),
                start_new_session=True,
            )
        except OSError as error:
            why = f"agent-secrets could not start ({error.strerror}). Nothing was posted"
            raise EnvoyError(why) from error
        status = None
        async with process:
            try:
                with anyio.move_on_after(SECONDS):
                    status = await process.wait()
            finally:
                if status is None:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return status, stdout.read(), stderr.read(4096)


def _outcome(status: int | None, stdout: bytes, stderr: bytes) -> Json:
    match jsontext.parse_object(stdout.strip().rpartition(b"\n")[2]):
        case {"posted": dict(posted)}:
            return posted
        case {"error": str(error)}:
            raise EnvoyError(error)
    if status is None:
        raise EnvoyError(f"agent-secrets was stopped after {SECONDS:g} s; {api.UNCERTAIN}")
    # Any other stderr may be the poster's, and so may hold the token.
    if status > 0 and stderr.startswith(b"agent-secrets:"):
        said = head(printable(one_line(stderr.decode(errors="replace"))), 600)
        state = _WITHHELD.get(status, "was not released")
        raise EnvoyError(f"the Slack token {state} ({said}). Nothing was posted")
    raise EnvoyError(f"the poster ended with status {status} and no report; {api.UNCERTAIN}")
