"""`claude-envoy run` and `claude-envoy seat`."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import anyio

from envoy_channel.cli import output
from envoy_channel.cli.driving import common
from envoy_channel.driver import reports, worktree
from envoy_channel.driver.oneshot import one_shot
from envoy_channel.driver.task import Task, TaskResult


def read_brief(words: tuple[str, ...]) -> str:
    if words != ("-",):
        return " ".join(words)
    from envoy_channel.cli import messages

    return messages.read_stdin()


async def run(brief: str, flags: common.Flags) -> int:
    task = Task(brief, flags.options(), max_seconds=flags.max_time)
    interrupted = False

    def stop(_: int) -> bool:
        nonlocal interrupted
        interrupted = task.begun
        if interrupted:
            common.progress("Stopping, and committing the work so far.")
            task.stop()
        return interrupted

    async with common.until_stopped(stop) as tasks:
        loaded = anyio.Event()

        async def load() -> None:
            await common.load_libraries(tasks)
            loaded.set()

        tasks.start_soon(load)  # While git and `claude` are asked.
        place = await task.prepare()
        common.progress(f"Working on {place.branch}, as Envoy session {task.id}")
        if await worktree.has_uncommitted(task.options.env, place.checkout):
            common.progress("It starts from your last commit, without your uncommitted changes.")
        await loaded.wait()
        result = await _run_with_mail(task, flags, f"the task on {place.branch}")
        if flags.as_json:
            output.show_json(asdict(result))
        else:
            output.say(reports.report(result))
        if result.outcome == "pass":
            return 0
        if not interrupted:
            return 1
    return common.INTERRUPTED


async def _run_with_mail(task: Task, flags: common.Flags, asker: str) -> TaskResult:
    from envoy_channel.driver import mail

    async with (
        mail.envoy_session(task.options, task.id, f"run: {task.title}") as session,
        mail.Courier(session, task.deliver, common.show_mail) as courier,
    ):
        approve = courier.watching(flags.approver(session, asker))
        task.configure(mail.with_tools(replace(task.options, approve=approve), session))
        courier.set_busy(True)
        result = await task.run(common.show)
        await courier.end_turn(result.answer or None)
    return result


async def answer_only(prompt: str, flags: common.Flags) -> int:
    async with common.until_stopped():
        answer = await one_shot(prompt, flags.options(), seconds=flags.max_time)
        if flags.as_json:
            costs = {"cost_usd": answer.cost_usd, "billed": answer.billed}
            tokens = {"input_tokens": answer.context_tokens, "output_tokens": answer.output_tokens}
            output.show_json({"outcome": "pass", "answer": answer.text, **costs, **tokens})
        else:
            output.say(answer.text)
        return 0
    return common.INTERRUPTED


async def seat(role: str, senders: Sequence[str], workers: int, flags: common.Flags) -> int:
    async with common.until_stopped() as tasks:
        await common.load_libraries(tasks)
        from envoy_channel.driver import seat

        chosen = seat.SeatOptions(
            role=role,
            senders=senders,
            workers=workers,
            max_seconds=flags.max_time,
            approver=lambda session: flags.approver(session, f"the seat {role}"),
            on_event=common.show,
            say=common.progress,
        )
        await seat.run(chosen, flags.options())
    return 0  # A signal is how a seat is meant to end.
