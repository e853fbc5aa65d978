"""What the local hub tells the person, and nobody else: the secrets that speak for them."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Mapping

from envoy_channel.hub.issued import Grant, IssuedSecrets
from envoy_channel.net import local_hub
from envoy_channel.person import secret_socket
from envoy_channel.util import files


class PersonSocket:
    """Owns the tokens that speak for the person: their commands', and those given to scripts."""

    def __init__(self, env: Mapping[str, str], broker_seed: str) -> None:
        self.command_token = secrets.token_hex(32)
        self.send_token = secrets.token_hex(32)
        self.script_tokens = IssuedSecrets(local_hub.path(env, "person-tokens.json"))
        self._env = env
        self._secrets = {
            "command-token": lambda: self.command_token,
            secret_socket.TYPED: lambda: self.send_token,
            "script-token": self._new_script_token,
            "revoke-script-tokens": lambda: str(self.script_tokens.revoke_all()),
            "broker-seed": lambda: broker_seed,
        }

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        # Release 1.0.0 kept these on disk. They open nothing now, and should not seem to.
        for name in ("person-token", "hub.nk", "../open.html"):
            files.remove_file(local_hub.path(self._env, name))
        loop = asyncio.get_running_loop()

        def accept() -> None:
            with contextlib.suppress(OSError):
                connection, _ = listener.accept()
                loop.run_in_executor(None, secret_socket.answer, connection, self._secrets)

        with secret_socket.bind(local_hub.path(self._env, local_hub.PERSON_SOCKET)) as listener:
            listener.setblocking(False)
            loop.add_reader(listener, accept)
            try:
                yield
            finally:
                loop.remove_reader(listener)

    def _new_script_token(self) -> str:
        token = secrets.token_hex(32)
        self.script_tokens.add(token, Grant(name="person"))
        return token
