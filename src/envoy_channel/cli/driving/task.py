"""`claude-envoy run`."""

import asyncio
from dataclasses import asdict, replace

from envoy_channel.cli import output
from envoy_channel.cli.driving import common
from envoy_channel.driver import reports, worktree
from envoy_channel.driver.oneshot import one_shot
from envoy_channel.driver.task import Task


def read_brief(words: tuple[str, ...]) -> str:
    if words != ("-",):
        return " ".join(words)
    from envoy_channel.cli import messages

    return messages.read_stdin()


async def run(brief: str, flags: common.Flags) -> int:
    task = Task(brief, flags.options(), max_seconds=flags.max_time)
    interrupted = False

    def stop() -> bool:
        nonlocal interrupted
        if interrupted := task.begun:
            common.progress("Stopping, and committing the work so far.")
            task.stop()
        return interrupted

    async def prepare() -> worktree.Worktree:
        place = await task.prepare()
        common.progress(f"Working on {place.branch}, as Envoy session {task.id}")
        if await worktree.has_uncommitted(task.options.env, place.checkout):
            common.progress("It starts from your last commit, without your uncommitted changes.")
        return place

    common.on_stop(stop)
    place, _ = await asyncio.gather(prepare(), common.load_libraries())

    from envoy_channel.driver import mail

    options = replace(task.options, approve=flags.approver(task.id, f"the task on {place.branch}"))
    async with (
        mail.envoy_session(options, task.id, f"run: {task.title}") as session,
        mail.Courier(session, task.deliver) as courier,
    ):
        task.options = mail.with_tools(options, session)
        courier.set_busy(True)
        result = await task.run(common.show)
    if flags.as_json:
        output.show_json(asdict(result))
    else:
        output.say(reports.report(result))
    if result.outcome == "pass":
        return 0
    return common.INTERRUPTED if interrupted else 1


async def answer_only(prompt: str, flags: common.Flags) -> int:
    common.on_stop()
    answer = await one_shot(prompt, flags.options(), seconds=flags.max_time)
    if flags.as_json:
        costs = {"cost_usd": answer.cost_usd, "billed": answer.billed}
        tokens = {"input_tokens": answer.context_tokens, "output_tokens": answer.output_tokens}
        output.show_json({"outcome": "pass", "answer": answer.text, **costs, **tokens})
    else:
        output.say(answer.text)
    return 0
