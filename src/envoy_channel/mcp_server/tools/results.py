"""The parts of the listener's answers that tools pass on."""

from collections.abc import Mapping

from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session


def only(answer: Mapping[str, object], names: str) -> Json:
    return {name: answer[name] for name in names.split() if answer.get(name) is not None}


async def interests(session: Session, row: Mapping[str, object]) -> Json:
    """On Legion's listener the result is the original's, with fields that a model never needs."""
    ours = (await session.features()).addresses
    names = "topics warnings" if ours else "session_id machine_id dir topics updated_at warnings"
    return {"topics": []} | only(row, names)
