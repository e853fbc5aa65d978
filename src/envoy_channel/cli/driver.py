"""`claude-envoy run`, `chat` and `seat`: their options. The work is in `cli.driving`."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from envoy_channel.cli import completion, output

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_APPROVERS = {
    "all": "all allows them, with no sandbox",
    "terminal": "terminal asks you here",
    "ask": "ask lists them for `claude-envoy answer`",
    "none": "none denies them",
}


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", str(value).strip().lower())
        if not found or not float(found[1]):
            self.fail(f"{value!r} is not a duration such as 90s, 30m or 2h", param, ctx)
        return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


def _common(*approvers: str) -> Callable[[output.F], output.F]:
    """The first of `approvers` is the default."""
    return output.options(
        click.option("--model", help="opus, sonnet, haiku or a full name."),
        click.option("--effort", type=click.Choice(EFFORTS, case_sensitive=False)),
        click.option(
            "--allow",
            multiple=True,
            metavar="RULE",
            help="Needs no approval, such as 'Bash(pytest:*)' or WebFetch. May be repeated.",
        ),
        click.option(
            "--approve",
            type=click.Choice(approvers),
            default=approvers[0],
            show_default=True,
            help=f"Other permission questions: {', '.join(_APPROVERS[a] for a in approvers)}.",
        ),
        click.option(
            "--approval-time",
            type=Duration(),
            default="10m",
            show_default=True,
            help="With no answer by then, the answer is no.",
        ),
        click.option("--issue", metavar="KEY", help="Have --approve ask file asks on this issue."),
        click.option("--trust", is_flag=True, help="Run this project's hooks and MCP servers."),
    )


def _ceilings() -> Callable[[output.F], output.F]:
    dollars = click.FloatRange(0, 1e6, min_open=True)
    return output.options(
        click.option("--max-cost", type=dollars, default=10.0, show_default=True, metavar="USD"),
        click.option("--max-time", type=Duration(), default="2h", show_default=True),
    )


@click.command()
@click.argument("brief", nargs=-1, required=True)
@_common("terminal", "ask", "all", "none")
@_ceilings()
@click.option("--toolless", is_flag=True, help="Only answer: no tools, no files and no branch.")
@output.json_option
def run(brief: tuple[str, ...], toolless: bool, **given: Any) -> None:
    """Do BRIEF on a new branch, in a worktree of its own. With -, BRIEF is read from stdin.

    Its shell is in a sandbox that writes only there. Anything more is asked at the terminal, and
    denied if there is none. Ctrl-C stops the task and commits what it has done.
    """
    from envoy_channel.cli.driving import common, tasks

    text = tasks.read_brief(brief)
    source = click.get_current_context().get_parameter_source("approve")
    if source is click.core.ParameterSource.DEFAULT and not os.isatty(0):
        given["approve"] = "none"
    flags = common.Flags(**given)
    common.main(tasks.answer_only if toolless else tasks.run, text, flags)


@click.command()
@_common("terminal", "ask", "all", "none")
@click.option("--resume", metavar="ID", help="Go on with that conversation.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this folder's latest.")
@output.json_option
def chat(resume: str | None, latest: bool, **given: Any) -> None:
    """Talk to Claude Code in this folder. Type during a turn to steer it; /help lists commands."""
    from envoy_channel.cli.driving import chat, common

    if resume and latest:
        raise click.UsageError("Give --resume or --continue, not both.")
    common.main(chat.run, common.Flags(**given), resume, latest)


@click.command()
@click.option("--role", required=True, help="The Envoy role to hold.")
@click.option(
    "--from",
    "senders",
    multiple=True,
    required=True,
    metavar="SENDER",
    shell_complete=completion.session_names,
    help="Who may give it work: a session's name or id, role:NAME, human, or person for your "
    "scripts too. May be repeated.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 64),
    default=1,
    show_default=True,
    help="How many tasks run at once.",
)
@_common("ask", "terminal", "none")
@_ceilings()
def seat(role: str, senders: tuple[str, ...], workers: int, **given: Any) -> None:
    """Hold a role, run each message to it as a task, and answer the sender.

    A task's shell is in a sandbox. Anything more needs an --allow rule or a person's approval.
    """
    from envoy_channel.cli.driving import common, tasks

    common.main(tasks.seat, role, senders, workers, common.Flags(**given))
