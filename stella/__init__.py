"""Stella: a coding agent with an exact ledger of changes and tools that cannot phone home.

The names in `__all__` are the whole public interface. Each loads its module on first use, so that
a command pays only for what it needs.
"""

from typing import TYPE_CHECKING

from stella.core import __version__ as __version__

if TYPE_CHECKING:
    from stella.core.calls import ToolResult
    from stella.core.errors import LimitError, SandboxError, StellaError, StoreError, UsageError
    from stella.diff import LineDelta, digest, file_delta, file_digest, line_delta, unified_diff
    from stella.sandbox import Outcome
    from stella.sandbox.api import Sandbox, run_sandboxed
    from stella.session import Session

__all__ = [
    "LimitError",
    "LineDelta",
    "Outcome",
    "Sandbox",
    "SandboxError",
    "Session",
    "StellaError",
    "StoreError",
    "ToolResult",
    "UsageError",
    "digest",
    "file_delta",
    "file_digest",
    "line_delta",
    "run_sandboxed",
    "unified_diff",
]

_HOMES = {
    "core.calls": ("ToolResult",),
    "core.errors": ("LimitError", "SandboxError", "StellaError", "StoreError", "UsageError"),
    "diff": ("LineDelta", "digest", "file_delta", "file_digest", "line_delta", "unified_diff"),
    "sandbox": ("Outcome",),
    "sandbox.api": ("Sandbox", "run_sandboxed"),
    "session": ("Session",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"stella.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'stella' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
