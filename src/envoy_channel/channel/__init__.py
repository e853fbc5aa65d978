"""The MCP server that Claude Code starts for each session."""
