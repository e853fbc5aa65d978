"""The variables that a server, or the hub that it starts, may read.

Codex and Gemini CLI give a server only those that its configuration names, and Claude Code can be
set to do the same. A server that missed `ENVOY_URL` would join the local hub without a word.
`scripts/generate` writes them to `.mcp.json`.
"""

UNSET = "(unset)"
"""A configuration cannot leave out a variable that is not set. The launcher drops this value."""
USE_LOCAL_HUB = "ENVOY_LOCAL_HUB"
"""If 1, sets all settings aside: for reading the mail that was left when a team was joined."""

OF_THE_MACHINE = (
    "CLAUDE_CONFIG_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPATCH_PUBLIC_URL",
    "DISPATCH_STATE_DIR",
    "DISPATCH_TOKEN",
    "DISPATCH_TOKEN_FILE",
    "DISPATCH_URL",
    "ENVOY_CONFIG_FILE",
    "ENVOY_DESKTOP_NOTIFICATIONS",
    "ENVOY_GITHUB_MENTION_TRIGGER",
    "ENVOY_GITHUB_TRUSTED_LOGINS",
    "ENVOY_GITHUB_WEBHOOK_SECRET",
    "ENVOY_GITHUB_WEBHOOK_SECRET_FILE",
    "ENVOY_HEARTBEAT_MS",
    "ENVOY_HUB_EVENT_SECONDS",
    "ENVOY_HUB_HISTORY_BYTES",
    "ENVOY_HUB_HISTORY_DAYS",
    "ENVOY_HUB_IDLE_SECONDS",
    "ENVOY_HUB_MAIL_SECONDS",
    "ENVOY_HUB_SEND_RATE",
    "ENVOY_HUB_STORE_BYTES",
    USE_LOCAL_HUB,
    "ENVOY_MACHINE_ID",
    "ENVOY_NATS_URL",
    "ENVOY_PYTHON",
    "ENVOY_SLACK_APP_TOKEN",
    "ENVOY_SLACK_APP_TOKEN_FILE",
    "ENVOY_SLACK_BOT_TOKEN",
    "ENVOY_SLACK_BOT_TOKEN_FILE",
    "ENVOY_SLACK_SIGNING_SECRET",
    "ENVOY_SLACK_SIGNING_SECRET_FILE",
    "ENVOY_TOKEN",
    "ENVOY_TOKEN_FILE",
    "ENVOY_URL",
    "ENVOY_WEBHOOKS",
    "GH_CONFIG_DIR",
    "GH_HOST",
    "HTTPS_PROXY",
    "NATS_NKEY_SEED",
    "NATS_NKEY_SEED_FILE",
    "NO_PROXY",
    "SLACK_POST_API_URL",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "https_proxy",
    "no_proxy",
)
OF_THE_TERMINAL = (
    "CLAUDE_PID",
    "ENVOY_CHANNEL_LOADED",
    "ENVOY_DRIVEN",
    "ENVOY_MOD",
    "ENVOY_SESSION_ID",
    "ENVOY_SESSION_TITLE",
    "LEGION_CLAUDE_INBOX",
    "TMUX",
    "TMUX_PANE",
)
"""These describe one session, so Codex's daemon, which serves many, must not pass them on."""
