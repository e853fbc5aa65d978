"""Outward commands are the person's: push, pull request, release, publish.

There are three layers, as each misses something. Deny rules know only how a command starts. The
text check sees a whole command, but not into a script or an alias. The environment reaches every
`git` that inherits it, but no other program. Together they are a guard, not a sandbox.
"""

import re
from collections.abc import Mapping

REFUSAL = (
    "Refused: pushing, pull requests, releases and publishing are left to the person. "
    "Leave the work on the branch and say in your answer what remains to be done."
)

_PUBLISHERS = ("npm", "pnpm", "yarn", "bun", "cargo", "uv", "poetry", "hatch", "flit", "pdm")
_COMMANDS = (
    "git push",
    "gh pr create",
    "gh pr new",
    "gh pr merge",
    "gh release",
    "twine upload",
    "gem push",
    "docker push",
    *(f"{program} publish" for program in _PUBLISHERS),
)
DENY_RULES = tuple(f"Bash({command}:*)" for command in (*_COMMANDS, "rtk git push"))

_PHRASES = [command.split() for command in _COMMANDS]
_TAKES_VALUE = frozenset(("-C", "-c", "-R", "--repo", "--git-dir", "--work-tree", "--prefix"))


def is_outward(command: str) -> bool:
    """Whether an outward command is named anywhere, options between its words aside."""
    unquoted = re.sub(r"""\\\n|["'\\]""", "", command)
    matches: list[list[str]] = []  # What each phrase that has begun still needs.
    is_value = False
    for word in re.findall(r"[^\s;&|()`<>]+|[;&|()`<>\n]", unquoted):
        if is_value or word.startswith("-"):
            is_value = bool(matches) and word in _TAKES_VALUE
            continue
        matches = [rest[1:] for rest in matches if rest[0] == word]
        if not all(matches):
            return True
        program = word.rpartition("/")[2]
        matches += [phrase[1:] for phrase in _PHRASES if phrase[0] == program]
    return False


def push_blockers(env: Mapping[str, str]) -> dict[str, str]:
    """Variables under which `git push` fails at once, and every other git command works.

    Only pushing reads the first two keys, and git stops at a value that it cannot parse. That
    holds for a remote with a `pushurl` and for `--no-verify`, where a rewritten URL or a `pre-push`
    hook would not. Git prints the first value, so it gives the reason. The rewritten URL is for a
    command that replaces both with `-c`.
    """
    settings = {
        "push.recurseSubmodules": "claude-envoy leaves pushing to the person",
        "push.gpgSign": "refused",  # `git send-pack` reads only this one.
        "url.claude-envoy-refuses-pushes://.pushInsteadOf": "",
    }
    given = env.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    blockers = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        blockers |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    # Scripts set GIT_CONFIG_COUNT for their own ends, and git before 2.31 ignores it.
    quoted = [f"'{key}={value}'" for key, value in settings.items()]
    inherited = env.get("GIT_CONFIG_PARAMETERS", "")
    return blockers | {"GIT_CONFIG_PARAMETERS": " ".join([inherited, *quoted]).strip()}
