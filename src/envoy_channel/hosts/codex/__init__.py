"""Codex CLI as the host. It starts one server for each thread."""
