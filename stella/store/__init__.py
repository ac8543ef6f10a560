"""The workspace's SQLite database and saved file contents. All SQL lives here."""

from stella.store.connection import Store

__all__ = ["Store"]
