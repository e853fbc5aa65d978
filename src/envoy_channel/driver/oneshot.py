"""A job that needs no tools, such as a title or a summary. It needs no SDK either."""

import tempfile
import uuid
from pathlib import Path

import anyio

from envoy_channel.driver import history, readiness, results
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import WIRE, Options, model_arguments, own_environment
from envoy_channel.driver.process import Child, open_child
from envoy_channel.driver.records import Answer, History, Message

_BARE = (
    "--tools=",
    "--setting-sources=",
    "--strict-mcp-config",
    "--no-session-persistence",
    "--disable-slash-commands",
)


async def one_shot(
    prompt: str | History, options: Options | None = None, *, seconds: float = 600.0
) -> Answer:
    """The next assistant message. It reads no settings, project files or tools, and saves nothing.

    Raises `NotReady`, `Crashed`, or `DriverError` with the model's reason.
    """
    options = options or Options()
    system, text = _split([Message("user", prompt)] if isinstance(prompt, str) else prompt)
    system = "\n\n".join(filter(None, (options.instructions, system)))
    argv = [readiness.find_program(options.env), *WIRE, *_BARE, *model_arguments(options)]
    env = {**own_environment(options.env), "CLAUDE_CODE_ENTRYPOINT": options.host}
    with tempfile.TemporaryDirectory(prefix="claude-envoy-") as folder:
        if system:  # By file and by stdin, as anyone on the machine can read a command line.
            Path(folder, "system").write_text(system, encoding="utf-8", errors="replace")
            argv.append(f"--system-prompt-file={folder}/system")
        try:
            async with open_child(argv, folder, env, mark=str(uuid.uuid4())) as child:
                with anyio.fail_after(seconds):
                    await readiness.require_recent(argv[0], env)  # While the child starts.
                    answer = await _ask(child, text)
                await child.end()
        except TimeoutError:
            raise DriverError(f"Claude Code did not answer in {seconds:g} s") from None
    if answer.ending != "answered":
        raise DriverError(f"Claude Code failed: {answer.text.strip().splitlines()[0]}")
    return answer


def _split(given: History) -> tuple[str, str]:
    """The system prompt and the prompt."""
    messages = [message for message in history.spoken(given) if message.text.strip()]
    system = [m.text for m in messages if m.role in ("system", "developer")]
    rest = [m for m in messages if m.role not in ("system", "developer")]
    if not rest:
        raise DriverError("the prompt is empty")
    if len(rest) == 1 and rest[0].role == "user":
        return "\n\n".join(system), rest[0].text
    return "\n\n".join(system), f"{history.transcript(rest)}\n\nWrite the next assistant message."


async def _ask(child: Child, text: str) -> Answer:
    child.send(history.user_frame(str(uuid.uuid4()), text, verbatim=True))
    child.close_input()
    init = {}
    async for frame in child.read():
        if frame.get("subtype") == "init":
            init = frame
        elif frame["type"] == "result":
            return results.answer(frame, billed=results.is_billed(init), model=init.get("model"))
    raise await child.crash()
