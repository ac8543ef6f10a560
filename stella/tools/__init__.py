"""The toolbox and the built-in tools."""

from stella.tools.tool import Context, Tool
from stella.tools.toolbox import Toolbox

__all__ = ["Context", "Tool", "Toolbox"]
