"""The one entry point: `python -I __main__.py <program> [arguments]`."""

import os
import sys

PROGRAMS = {
    "server": "channel.main",
    "pane": "legion.main",
    "cli": "cli.main",
    "send": "cli.envoy_send",
    "dispatch": "dispatch.main",
    "hook": "hooks.main",
    "hub": "hub.main",
}

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    module = __import__(f"envoy_channel.{PROGRAMS[sys.argv[1]]}", fromlist=["main"])
    sys.exit(module.main(sys.argv[2:]))
