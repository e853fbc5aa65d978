"""The local hub's log: two files of a megabyte at most."""

import logging
from collections.abc import Mapping
from logging.handlers import RotatingFileHandler

from envoy_channel.net import local_hub


def open_log(env: Mapping[str, str], name: str) -> None:
    handler = RotatingFileHandler(
        local_hub.path(env, name), maxBytes=2**20, backupCount=1, encoding="utf-8", delay=True
    )
    logging.raiseExceptions = False  # A full disk is no reason to stop.
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
