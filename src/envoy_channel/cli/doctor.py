"""`claude-envoy doctor`: runs the checks in `checkup` and prints what they find."""

import itertools
import os

import click

from envoy_channel.cli import checkup, other_hosts, output
from envoy_channel.util.text import counted, one_line

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command()
@output.json_option
def doctor(as_json: bool) -> None:
    """Check the installation, send a real message through it, and say how to fix each fault.

    It exits with 1 if there is a fault. A note may be as you want it.
    """
    findings = []
    for finding in itertools.chain(checkup.examine(os.environ), other_hosts.examine(os.environ)):
        findings.append(finding)
        if not as_json:
            line = f"{finding.level:<6}{finding.check:<13}{one_line(finding.detail)}"
            output.say(line, colour=_COLOURS[finding.level])
            if finding.fix:
                output.say(f"{'':<19}Fix: {one_line(finding.fix)}")
    faults = sum(finding.level == "fault" for finding in findings)
    if as_json:
        output.show_json({"ok": not faults, "findings": [f._asdict() for f in findings]})
    else:
        output.say(f"\n{counted(faults, 'fault')}." if faults else "\nNo faults.", bold=True)
    click.get_current_context().exit(1 if faults else 0)
