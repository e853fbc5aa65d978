"""Whether the person may answer a session's permission prompt away from its terminal.

This only makes sessions listen. The hub takes an answer from nobody but the person either way.
"""

import os
from collections.abc import Mapping

from envoy_channel.util import files, jsontext

_ON = {"format": 1, "answer_elsewhere": True}


def is_on(env: Mapping[str, str]) -> bool:
    try:
        with open(_path(env), "rb") as file:
            return jsontext.parse_object(file.read()) == _ON
    except OSError:
        return False


def turn(env: Mapping[str, str], *, on: bool) -> None:
    files.replace_file(_path(env), jsontext.encode({**_ON, "answer_elsewhere": on}), durable=True)


def _path(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "approvals.json")
