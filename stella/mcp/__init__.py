"""The MCP client: configured servers, and their tools in the toolbox."""

from stella.mcp.config import TOOL_PREFIX
from stella.mcp.servers import Servers

__all__ = ["TOOL_PREFIX", "Servers"]
