"""What a team's hub and its members' machines agree on: secrets, invitations and addresses.

`dispatch` imports this on every call, so what only joining needs is imported late.
"""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError

# Each kind of secret starts with its own word, so that a refusal can say what was wrong.
AGENT_TOKEN = "envoy-agent-"
PERSON_KEY = "envoy-person-"
SEND_TOKEN = "envoy-send-"
INVITATION_CODE = "envoy-code-"
CREDENTIALS = (AGENT_TOKEN, PERSON_KEY, SEND_TOKEN)

JOIN_COMMAND = "claude-envoy join"
"""In each refusal that joining would mend."""

MACHINE_PATH = "/v1/team/machine"
"""Where a machine joins, asks whose it is, and leaves."""

_INVITATION = "envoy-invitation-1-"


class Invitation(NamedTuple):
    url: str
    code: str
    pin: str
    """The SHA-256 of the hub's certificate. Empty if an authority vouches for it."""

    def write(self) -> str:
        """One word that no shell or chat program changes."""
        import base64

        data = base64.urlsafe_b64encode(jsontext.encode(self))
        return _INVITATION + data.decode().rstrip("=")

    @classmethod
    def read(cls, text: str) -> "Invitation":
        """Quotes around it and line breaks inside it, as pasting leaves them, do no harm."""
        import base64

        word = re.sub(r"[\s\ufeff'\"`]", "", text)
        if not word.startswith(_INVITATION):
            raise EnvoyError(f"that is not an invitation, which starts with {_INVITATION}")
        try:
            parts = jsontext.parse(base64.urlsafe_b64decode(word.removeprefix(_INVITATION) + "=="))
        except ValueError:
            parts = None
        match parts:
            case [str(url), str(code), str(pin)] if re.fullmatch(r"[\w-]+", code, re.ASCII):
                return cls(url, code, pin)
        raise EnvoyError("the invitation is cut short or changed; copy all of it again")


def new_secret(kind: str) -> str:
    return kind + os.urandom(24).hex()


def send_token(person_key: str) -> str:
    """Speaks for the person in sending a message, and nowhere else.

    Neither the key nor the hub's hash of it can be worked out from this, nor this from that hash.
    """
    return SEND_TOKEN + digest(SEND_TOKEN + person_key)


def is_members(token: str | None) -> bool:
    """Whether `join` made this token."""
    return bool(token and token.startswith(AGENT_TOKEN))


def digest(secret: str) -> str:
    """What the hub keeps of a secret. The time that a look-up by it takes gives nothing away."""
    import hashlib

    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def server_folder(env: Mapping[str, str]) -> str:
    """Where `team start` keeps everything, and where a running hub takes orders."""
    return os.path.join(files.state_home(env), "team")
