"""The MCP server that a host starts for each session: stdio and the model's tools."""
