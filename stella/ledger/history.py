"""Read past runs. Looking never creates a store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from stella.core.errors import StellaError
from stella.core.events import Emit
from stella.core.summary import FileRecord
from stella.ledger.ledger import Ledger
from stella.ledger.patch import run_patch
from stella.ledger.workspace import Workspace
from stella.store import Store, runs
from stella.store.records import load_records
from stella.store.runs import RunRow


@dataclass(frozen=True)
class RunFiles:
    run_id: int
    files_touched: tuple[FileRecord, ...]
    shell_changes: tuple[FileRecord, ...]


def recent_runs(workspace: Workspace, limit: int, emit: Emit) -> list[RunRow]:
    if not Store.exists(workspace.root):
        return []
    with _store_of(workspace, emit) as store:
        return runs.recent_runs(store, limit)


def files_of(workspace: Workspace, run_id: int | None, emit: Emit) -> RunFiles:
    with _opened(workspace, run_id, emit) as (store, found):
        return RunFiles(
            found, load_records(store, found, "file_tool"), load_records(store, found, "shell")
        )


def patch_of(workspace: Workspace, run_id: int | None, emit: Emit) -> Iterator[bytes]:
    """The patch, one file at a time. Each file that it leaves out is named in a notice."""
    with _opened(workspace, run_id, emit) as (store, found):
        yield from run_patch(store, found, emit)


@contextmanager
def _store_of(workspace: Workspace, emit: Emit) -> Iterator[Store]:
    if Store.is_writable(workspace.root):
        # Through a ledger, which first settles the runs whose process died.
        with closing(Ledger(workspace, emit)) as ledger:
            yield ledger.store
    else:
        with closing(Store(workspace.root, only_reads=True)) as store:
            yield store


@contextmanager
def _opened(workspace: Workspace, run_id: int | None, emit: Emit) -> Iterator[tuple[Store, int]]:
    if Store.exists(workspace.root):
        with _store_of(workspace, emit) as store:
            if (found := runs.find_run(store, run_id)) is not None:
                yield store, found
                return
    if run_id is None:
        raise StellaError(f"{workspace.root} has no runs yet; start one with `stella run`")
    raise StellaError(f"{workspace.root} has no run {run_id}; `stella runs` lists them")
