"""A task's result in words, for a terminal or for whoever sent the task."""

from envoy_channel.driver.task import TaskResult
from envoy_channel.protocol.text import counted

FILES_NAMED = 50


def report(result: TaskResult) -> str:
    changes = result.changes
    lines = [
        f"Outcome: {result.outcome}" + (f". {result.reason}" if result.reason else ""),
        f"Branch: {result.branch}",
        f"Changed: {counted(len(changes), 'file')}",
        *(f"  {change.status} {change.path}" for change in changes[:FILES_NAMED]),
    ]
    if len(changes) > FILES_NAMED:
        lines.append(f"  and {len(changes) - FILES_NAMED} more")
    if result.worktree:
        lines.append(f"Kept: {result.worktree} holds files that are not on the branch")
    lines.append(cost(result.cost_usd, billed=result.billed))
    return f"{result.answer}\n\n".lstrip() + "\n".join(lines)


def cost(cost_usd: float | None, *, billed: bool) -> str:
    if cost_usd is None:
        return "Cost: not reported"
    return f"Cost: ${cost_usd:.2f}" + ("" if billed else " at list price, not billed per call")
