"""A task's result in words, for a terminal or for whoever sent the task."""

from envoy_channel.driver.task import TaskResult
from envoy_channel.util.text import counted

FILES_NAMED = 50
CALLS_NAMED = 10


def report(result: TaskResult) -> str:
    changes = result.changes
    lines = [
        f"Outcome: {result.outcome}" + (f". {result.reason}" if result.reason else ""),
        f"Branch: {result.branch}",
        f"Changed: {counted(len(changes), 'file')}",
        *_listed([f"{change.status} {change.path}" for change in changes], FILES_NAMED),
    ]
    if result.denied:
        lines.append(f"Denied: {counted(len(result.denied), 'call')}")
        lines += _listed(result.denied, CALLS_NAMED)
    if result.unconfined:
        calls = counted(len(result.unconfined), "call")
        lines.append(f"Outside the sandbox: {calls}, which may have changed more than this branch")
        lines += _listed(result.unconfined, CALLS_NAMED)
    if result.worktree:
        lines.append(f"Kept: {result.worktree} holds files that are not on the branch")
    lines.append(cost(result.cost_usd, billed=result.billed))
    return f"{result.answer}\n\n".lstrip() + "\n".join(lines)


def _listed(items: list[str], most: int) -> list[str]:
    lines = [f"  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"  and {len(items) - most} more")
    return lines


def cost(cost_usd: float | None, *, billed: bool) -> str:
    if cost_usd is None:
        return "Cost: not reported"
    return f"Cost: ${cost_usd:.2f}" + ("" if billed else " at list price, not billed per call")
