"""The pane's log, which goes to stderr."""

import logging

from envoy_channel.channel.stderr import LogHandler

log = logging.getLogger("envoy_channel.legion")


def open_log() -> None:
    log.addHandler(LogHandler("[legion] "))
    log.setLevel(logging.INFO)
    log.propagate = False
