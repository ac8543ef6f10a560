"""Read past runs. Looking never creates a store."""

import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stella.core.errors import StellaError
from stella.core.events import Emit
from stella.core.report import FileRecord
from stella.diff import digest
from stella.ledger import disk
from stella.ledger.ledger import Ledger
from stella.ledger.patch import run_patch
from stella.policy import PathPolicy
from stella.store import Store, runs
from stella.store.blobs import load_blob
from stella.store.records import FileState, load_records
from stella.store.runs import RunRow


@dataclass(frozen=True)
class RunFiles:
    run_id: int
    files_touched: tuple[FileRecord, ...]
    shell_changes: tuple[FileRecord, ...]


def recent_runs(root: Path, limit: int, emit: Emit) -> list[RunRow]:
    if not Store.exists(root):
        return []
    with _store_of(root, emit) as store:
        return runs.recent_runs(store, limit)


def files_of(root: Path, run_id: int | None, emit: Emit) -> RunFiles:
    with _opened(root, run_id, emit) as (store, found):
        return RunFiles(
            found, load_records(store, found, "file_tool"), load_records(store, found, "shell")
        )


def patch_of(root: Path, run_id: int | None, emit: Emit) -> Iterator[bytes]:
    """The patch, one file at a time. Each file that it leaves out is named in a notice."""
    with _opened(root, run_id, emit) as (store, found):
        yield from run_patch(store, found, emit)


@contextmanager
def _store_of(root: Path, emit: Emit) -> Iterator[Store]:
    if Store.is_writable(root):
        # Through a ledger, which first settles the runs whose process died.
        with closing(Ledger(PathPolicy(root), emit)) as ledger:
            yield ledger.store
    else:
        with closing(Store(root, only_reads=True)) as store:
            yield store


@contextmanager
def _opened(root: Path, run_id: int | None, emit: Emit) -> Iterator[tuple[Store, int]]:
    if Store.exists(root):
        with _store_of(root, emit) as store:
            if (found := runs.find_run(store, run_id)) is not None:
                yield store, found
                return
    if run_id is None:
        raise StellaError(f"{root} has no runs yet; start one with `stella run`")
    raise StellaError(f"{root} has no run {run_id}; `stella runs` lists them")


def content_of(root: Path, store: Store, path: str, state: FileState | None) -> bytes | None:
    """The bytes of a state that a run recorded for `path`, or None if they are not to be had."""
    if state is None or stat.S_ISDIR(state.mode):
        return b""
    if state.digest and (saved := load_blob(store, state.digest)) is not None:
        return saved
    # What a file tool wrote is saved only when its run ends.
    entry = disk.read_entry(root, path)
    return entry.data if entry and digest(entry.data) == state.digest else None
