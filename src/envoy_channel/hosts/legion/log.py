"""The pane's log, which goes to stderr."""

import logging

from envoy_channel.mcp_server.stderr import LogHandler

log = logging.getLogger("envoy_channel.hosts.legion")


def open_log() -> None:
    log.addHandler(LogHandler("[legion] "))
    log.setLevel(logging.INFO)
    log.propagate = False
