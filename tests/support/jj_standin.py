"""A `jj` on the sandbox's PATH that knows one command line, and the revsets it is told."""

from pathlib import Path

_SCRIPT = """\
#!/bin/sh
[ "$1 $2 $3 $4 $6 $7 $8 $#" = "-R $PWD log -r --no-graph -T commit_id 8" ] || exit 64
while IFS='|' read -r revset commits; do
    [ "$revset" != "$5" ] || exec printf %s "$commits"
done <"$0.answers"
echo "Error: no answer for this revset" >&2
exit 1
"""


class JjStandin:
    def __init__(self, sandbox):
        program = sandbox.bin / "jj"
        program.write_text(_SCRIPT)
        program.chmod(0o755)
        self._answers = Path(f"{program}.answers")
        self._answers.touch()
        sandbox.env["LEGION_WORKSPACE"] = str(sandbox.folder("workspace").resolve())

    def answers(self, revset, commits):
        self._answers.write_text(f"{revset}|{commits}\n{self._answers.read_text()}")
