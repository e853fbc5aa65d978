"""What Legion's daemon sets up before it starts a pane, with our hub as the listener."""

import json
import uuid

from support.legion_daemon import BOOT_TOKEN, DaemonStandin


class Launch:
    """Each has a project of its own, so that launches can share a hub without sharing roles."""

    def __init__(self, sandbox, hub, **claimed):
        self.sandbox, self.hub = sandbox, hub
        self.id = str(uuid.uuid4())
        self.project = f"p{self.id[:8]}"
        self.daemon = sandbox.keep(DaemonStandin(project=self.project, **claimed))
        self.role = self.daemon.claim["claimToken"]
        self.config = sandbox.folder("claude-config")
        self.stall_file = self.config / f"legion-phase-stall-{self.id}.json"
        (token_file := sandbox.tmp / "boot-token").write_text(f"{BOOT_TOKEN}\n")
        sandbox.env.update(
            self.daemon.env,
            LEGION_BOOT_TOKEN="not used beside a file",
            LEGION_BOOT_TOKEN_FILE=str(token_file),
            CLAUDE_CONFIG_DIR=str(self.config),
            ENVOY_URL=hub.url,
            ENVOY_TOKEN=hub.token,
            ENVOY_NATS_URL=hub.nats_url,
            NATS_NKEY_SEED=hub.nats_seed,
        )

    @property
    def stall(self):
        """The reminder's state and count, as saved."""
        saved = json.loads(self.stall_file.read_text())
        return saved["state"], saved["count"]

    def give_role(self, role):
        """A live session that holds `role`."""
        holder = self.hub.receiver()
        claimed = self.hub.post("/v1/roles/set", {"session_id": holder.id, "role": role})
        assert claimed.status_code == 200, claimed.text
        return holder
