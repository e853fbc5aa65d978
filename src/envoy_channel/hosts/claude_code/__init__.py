"""Everything assumed about Claude Code."""
