"""The server's side of `hooks/mod.js`, the module that Claude Code runs in its own process."""
