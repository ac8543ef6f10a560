"""`stella mcp serve`: offer a workspace's tools to another agent, as an MCP server on stdio."""
