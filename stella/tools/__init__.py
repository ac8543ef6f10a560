"""What the model can call: `Tool`, the `Toolbox`, and the built-in and custom tools."""

from stella.tools.tool import Arguments, Tool, object_schema, sandbox_notes, with_notes
from stella.tools.toolbox import InputCheck, Toolbox, is_too_deep

__all__ = [
    "Arguments",
    "InputCheck",
    "Tool",
    "Toolbox",
    "is_too_deep",
    "object_schema",
    "sandbox_notes",
    "with_notes",
]
