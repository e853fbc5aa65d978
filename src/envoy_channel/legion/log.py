"""The pane's log, which goes to stderr."""

import logging

log = logging.getLogger("envoy_channel.legion")


def open_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[legion] %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
