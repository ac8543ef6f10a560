"""What the model can call: `Tool`, the `Toolbox`, and the built-in and custom tools."""

from stella.tools.toolbox import (
    Arguments,
    InputCheck,
    Tool,
    Toolbox,
    is_too_deep,
    object_schema,
    sandbox_notes,
    with_notes,
)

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
