"""The `claude-envoy` command, for people."""
