"""Whether the workspace's store is sound."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stella.config.locations import STATE_FOLDER, STORE_FILE
from stella.core.errors import StoreError
from stella.store.store import Store


@dataclass(frozen=True)
class StoreHealth:
    """What `stella doctor` says about the store."""

    path: Path
    status: Literal["ok", "absent", "read-only", "unusable"]
    detail: str


def check_store(root: Path) -> StoreHealth:
    """Check the workspace's store, without creating one."""
    path = root / STATE_FOLDER / STORE_FILE
    if not Store.exists(root):
        return StoreHealth(path, "absent", "the first run will make it")
    if not Store.is_writable(root):
        return StoreHealth(path, "read-only", "runs here keep no ledger; make it writable")
    try:
        with closing(Store(root)) as store:
            [(verdict,)] = store.query("PRAGMA quick_check(1)")
            [(runs,)] = store.query("SELECT count(*) FROM runs")
    except StoreError as error:
        return StoreHealth(path, "unusable", str(error))
    if verdict != "ok":
        return StoreHealth(path, "unusable", f"{verdict}; move it away to start a new one")
    return StoreHealth(path, "ok", f"runs recorded: {runs:,}")
