"""The toolbox and the built-in tools."""

from typing import TYPE_CHECKING

from stella.tools.tool import Context, Tool

if TYPE_CHECKING:
    from stella.tools.toolbox import Toolbox
else:

    def __getattr__(name: str) -> object:
        """`stella exec` has no toolbox, and should not wait for one to load."""
        if name != "Toolbox":
            raise AttributeError(f"module 'stella.tools' has no attribute {name!r}")
        from stella.tools.toolbox import Toolbox

        return Toolbox


__all__ = ["Context", "Tool", "Toolbox"]
