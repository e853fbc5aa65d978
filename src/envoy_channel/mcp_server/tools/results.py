"""The parts of the listener's answers that tools pass on."""

from collections.abc import Mapping

from envoy_channel.protocol.http import Json


def only(answer: Mapping[str, object], names: str) -> Json:
    return {name: answer[name] for name in names.split() if answer.get(name) is not None}


def interest(answer: Mapping[str, object]) -> Json:
    return {"topics": []} | only(answer, "session_id machine_id dir topics updated_at warnings")
