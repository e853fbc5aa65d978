"""Reading the `result` frame that ends each of Claude Code's turns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from envoy_channel.driver.records import DEFAULT_WINDOW, Answer, Ending

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STOPPED = "The turn was stopped."


def is_billed(init: Mapping[str, Any]) -> bool:
    return init.get("apiKeySource") not in (None, "", "none")


def input_tokens(usage: Mapping[str, Any] | None) -> int:
    return sum((usage or {}).get(name) or 0 for name in _INPUT_COUNTS)


def answer(
    result: Mapping[str, Any], *, billed: bool, fill: int = 0, model: str | None = None
) -> Answer:
    """`fill` is the input of the turn's last model call: the result's own usage adds up all."""
    ending, text = _ending(result)
    usage = result.get("usage") or {}
    window = (result.get("modelUsage") or {}).get(model, {}).get("contextWindow")
    return Answer(
        text,
        ending,
        session_id=result.get("session_id"),
        turns=result.get("num_turns") or 0,
        cost_usd=result.get("total_cost_usd") or 0.0,
        billed=billed,
        context_tokens=fill or input_tokens(usage),
        context_window=window or DEFAULT_WINDOW,
        output_tokens=usage.get("output_tokens") or 0,
    )


def _ending(result: Mapping[str, Any]) -> tuple[Ending, str]:
    text = result.get("result") or ""
    subtype = result.get("subtype")
    if subtype == "error_max_budget_usd":
        return "over_budget", "The cost ceiling was reached."
    if (result.get("terminal_reason") or "").startswith("aborted"):
        return "stopped", _STOPPED
    if result.get("stop_reason") == "refusal":
        return "refused", text or "The model refused."
    if result.get("is_error") or subtype != "success":
        return "failed", text or "; ".join(map(str, result.get("errors") or ())) or str(subtype)
    return "answered", text


def stopped(last: Answer) -> Answer:
    """For a turn that was stopped before it began. The running totals carry over from `last`."""
    return replace(last, text=_STOPPED, ending="stopped", turns=0, output_tokens=0)


def crashed(last: Answer, why: str, session_id: str | None) -> Answer:
    return replace(stopped(last), text=why, ending="crashed", session_id=session_id)
