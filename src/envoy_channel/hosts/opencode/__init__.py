"""OpenCode as the host. One server serves all of its sessions, with `plugin/` as its eyes."""
