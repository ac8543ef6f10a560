"""Saved conversations."""

TABLES: tuple[str, ...] = ()
