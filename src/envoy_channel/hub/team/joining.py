"""The routes by which a machine joins the team, and leaves it."""

import re
from typing import Annotated

import anyio
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.auth import bearer_token
from envoy_channel.hub.http.body import read_body
from envoy_channel.hub.team.guard import TeamAccess
from envoy_channel.hub.team.records import Machine
from envoy_channel.protocol import team
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

_Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _NewMachine(BaseModel):
    """The machine makes its own secrets, and sends only their hashes."""

    machine: str
    agent_token_hash: _Hash
    person_key_hash: _Hash | None = None
    send_token_hash: _Hash | None = None


def routes(access: TeamAccess) -> list[BaseRoute]:
    members = access.members

    async def join(request: Request) -> Response:
        """The bearer token is the invitation's code."""
        try:
            new = _NewMachine.model_validate_json(await read_body(request, 4096))
        except ValidationError as error:
            fault = error.errors()[0]
            raise Refusal(400, f"{next(iter(fault['loc']), 'the body')}: {fault['msg']}") from None
        name = re.sub(r"[^a-z0-9_.-]+", "-", new.machine.lower())[:40].strip("-.") or "machine"
        asked = Machine(
            agent_token=new.agent_token_hash,
            person_key=new.person_key_hash,
            send_token=new.send_token_hash,
            invitation=team.digest(bearer_token(request)),
            joined_at=now_ms(),
        )
        joined = await members.join(name, asked)
        machine = members.all[joined.member].machines[joined.machine]
        return JSONResponse(
            {
                "member": joined.member,
                "machine": joined.machine,
                "acts_as_person": machine.person_key is not None,
                "asks_url": members.asks_url,
            }
        )

    async def whoami(request: Request) -> Response:
        caller = access.require(request)
        return JSONResponse(
            {"kind": caller.kind, "member": caller.member, "machine": caller.machine}
        )

    async def leave(request: Request) -> Response:
        caller = access.require(request)
        # Revoking cancels every request of that machine, which this one must outlast.
        with anyio.CancelScope(shield=True):
            await members.revoke(caller.member, caller.machine)
        return JSONResponse({})

    return [
        Route(team.MACHINE_PATH, join, methods=["POST"]),
        Route(team.MACHINE_PATH, whoami, methods=["GET"]),
        Route(team.MACHINE_PATH, leave, methods=["DELETE"]),
    ]
