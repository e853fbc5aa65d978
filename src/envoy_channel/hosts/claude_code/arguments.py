"""Reads the few options that matter to us from Claude Code's command line."""

from collections.abc import Sequence

CHANNELS = "--channels"
DEVELOPMENT_CHANNELS = "--dangerously-load-development-channels"


def _options(names: str) -> frozenset[str]:
    return frozenset(name if name[0] == "-" else f"--{name}" for name in names.split())


# How many values each option takes, as of Claude Code 2.1.358. The tables only keep a value from
# being read as an option. One that is missing costs at worst a try of the wrong route.
_MANY = {CHANNELS, DEVELOPMENT_CHANNELS} | _options(
    "add-dir allowed-tools allowedTools betas disallowed-tools disallowedTools file mcp-config "
    "tools"
)
_OPTIONAL = _options(
    "-d -r -w cloud debug from-pr project prompt-suggestions rc remote remote-control resume "
    "teleport worktree"
)
_ONE = _options("""
    -m -n advisor agent agent-color agent-id agent-name agent-type agents
    append-subagent-system-prompt append-subagent-system-prompt-file append-system-prompt
    append-system-prompt-file attach-serve autocompact client-data-url correlation-id debug-file
    deep-link-cwd-b64 deep-link-last-fetch deep-link-repo effort environment exec fallback-model
    fast-mode forward-home-settings handle-uri inherit-permission-mode input-format json-schema
    managed-settings max-budget-usd max-thinking-tokens max-turns messaging-socket-path model name
    on-branch output-format parent-session-id permission-mode permission-prompt-tool
    permission-prompts plan-mode-instructions plugin-dir plugin-dir-no-mcp plugin-url pool prefill
    prefill-b64 proactivity project-config-root ref remote-control-session-name-prefix
    resume-drops-turn resume-session-at rewind-files routine sdk-url session-id setting-sources
    settings system-prompt system-prompt-file system-prompt-snapshot task-budget team-name
    teammate-mode thinking thinking-display watch-artifact watch-artifact-no-autoreact workload
""")


class ClaudeArguments:
    """`words` follow the program's name."""

    def __init__(self, words: Sequence[str] = ()) -> None:
        self._values: dict[str, list[str]] = {}
        position = 0
        while position < len(words):
            word = words[position]
            position += 1
            if word == "--":
                break
            if not _is_option(word):
                continue
            name, equals, value = word.partition("=")
            values = self._values.setdefault(name, [])
            end = position if equals else self._end_of_values(name, words, position)
            values += [value] if equals else words[position:end]
            position = end

    def _end_of_values(self, name: str, words: Sequence[str], start: int) -> int:
        if name in _ONE:
            return start + 1  # Whatever it looks like.
        limit = len(words) if name in _MANY else start + (name in _OPTIONAL)
        end = start
        while end < min(limit, len(words)) and not _is_option(words[end]):
            end += 1
        return end

    def has(self, *names: str) -> bool:
        return any(name in self._values for name in names)

    def values(self, *names: str) -> list[str]:
        return [value for name in names for value in self._values.get(name, ())]

    @property
    def headless(self) -> bool:
        """Certainly without a person to answer a dialog."""
        return self.has("-p", "--print", "--init-only", "--sdk-url")

    @property
    def one_shot(self) -> bool:
        """It answers one prompt and exits, so a second turn would delay and change its result."""
        streaming = "stream-json" in self.values("--input-format") or self.has("--sdk-url")
        return self.has("-p", "--print") and not streaming

    @property
    def reopens(self) -> bool:
        """It goes on with an earlier conversation, whose id the server may not have been given."""
        return self.has(
            "-c", "--continue", "-r", "--resume", "--fork-session", "--from-pr", "--teleport"
        )


def _is_option(word: str) -> bool:
    return len(word) > 1 and word[0] == "-"
