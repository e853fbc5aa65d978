"""Programs that Claude Code runs on its events. Standard library only."""
