"""The MCP client: its settings, and remote tools as tools."""

from stella.mcp.servers import PREFIX, Servers

__all__ = ["PREFIX", "Servers"]
