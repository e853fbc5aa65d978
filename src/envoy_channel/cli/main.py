"""`claude-envoy`, the command for people."""

# ruff: noqa: E402
import importlib
import os
import sys
from typing import TYPE_CHECKING

from envoy_channel.util.deferred import import_deferring

import_deferring("click", "linecache", "tokenize")  # What `inspect` reads source with.

import click

from envoy_channel import __version__
from envoy_channel.cli import output
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# A command's module is imported only when it runs, so the list in --help has its own summaries.
COMMANDS = {
    "demo": ("demo:demo", "Show two sessions exchanging mail, on a scratch hub."),
    "setup": ("setup:setup", "Install the libraries and the broker."),
    "doctor": ("doctor:doctor", "Check the installation and say how to fix each fault."),
    "sessions": ("sessions:sessions", "List sessions and their pending mail."),
    "send": ("messages:send", "Send a message to one session or several."),
    "wait": ("sessions:wait", "Wait until a session is idle with nothing pending."),
    "cancel": ("messages:cancel", "Withdraw a message, or stop a seat's task."),
    "publish": ("messages:publish", "Publish a message on a topic or to a role."),
    "log": ("history:log", "List past mail, asks and answers."),
    "show": ("history:show", "Print one message as it was sent, or its thread."),
    "tail": ("tail:tail", "Print messages as they pass."),
    "asks": ("asks:asks", "List the mail, prompts and questions that wait for you."),
    "answer": ("asks:answer", "Answer a question."),
    "open": ("asks:open_page", "Open the local hub's page in a browser."),
    "accept": ("accept:accept", "Use the Dispatch server that this checkout names."),
    "run": ("driver:run", "Run one task in a headless Claude Code."),
    "chat": ("driver:chat", "Talk to a headless Claude Code."),
    "seat": ("driver:seat", "Keep a headless Claude Code waiting for mail."),
    "hub": ("hub:hub", "Start, stop or inspect the local hub."),
    "team": ("team:team", "Run a team's hub, and invite or remove its members."),
    "join": ("join:join", "Join a team's hub with an invitation."),
    "webhooks": ("webhooks:webhooks", "Receive GitHub and Slack events on the local hub."),
    "completion": ("completion:completion", "Print shell completion, which knows session names."),
    "legion": ("legion:legion", "Prepare the plugin for Legion's panes."),
}
DRIVER_COMMANDS = ("run", "chat", "seat")
HELP = ["-h", "--help"]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            raise click.exceptions.NoSuchCommand(args[0], possibilities=COMMANDS, ctx=ctx)
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=Commands, context_settings={"help_option_names": HELP})
@click.version_option(__version__, message="claude-envoy %(version)s")
def cli() -> None:
    """A durable inbox for every Claude Code session."""


def _explain(error: Exception) -> str:
    if str(error).startswith("no live session"):  # The listener's words, which programs match.
        return f"{error}; `claude-envoy sessions --all` lists those that can be written to"
    if isinstance(error, FileNotFoundError) and not error.filename:  # From `os.getcwd`.
        return "the current folder has been deleted; change to another"
    return str(error)


def main(argv: list[str]) -> int:
    """A command fails by raising `EnvoyError`, or sets its status with `ctx.exit(n)`."""
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 (A daemon may have closed it.)
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    try:
        if argv and argv[0] in DRIVER_COMMANDS and not set(argv) & set(HELP):
            from envoy_channel.cli.setup import prepare_driver

            prepare_driver()
        status = cli.main(argv, prog_name="claude-envoy", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        if isinstance(error, click.NoSuchOption) and " " in error.option_name:
            output.note("Put -- before text that starts with a dash.")
        return error.exit_code
    except click.Abort:
        return 130
    except BrokenPipeError:  # As in `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EnvoyError, OSError) as error:
        output.note(f"claude-envoy: {_explain(error)}")
        return 1
    return status if isinstance(status, int) else 0
