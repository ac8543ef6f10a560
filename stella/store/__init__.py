"""The workspace's SQLite database and blobs. All SQL lives here, in one module per subject."""

from stella.store.store import Store

__all__ = ["Store"]
