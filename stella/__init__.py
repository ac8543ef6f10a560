"""Stella: a coding agent with an exact ledger of changes and tools that cannot phone home."""

__version__ = "0.1.0"
