"""The workspace's SQLite database and blobs. All SQL lives here, in one module per subject."""

from stella.store.locks import Lock
from stella.store.store import Store, check_store

__all__ = ["Lock", "Store", "check_store"]
