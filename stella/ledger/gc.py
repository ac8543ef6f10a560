"""`stella gc`: collect all of the store's garbage now, and compress its history."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from stella.config.locations import StoreLocation
from stella.config.settings import LedgerSettings
from stella.core.errors import StellaError
from stella.core.events import Emit, Notice
from stella.core.frozen import frozen
from stella.core.log import suppress
from stella.core.text import some_of
from stella.ledger.ledger import Ledger
from stella.ledger.turns import end_open_turns
from stella.policy import PathPolicy
from stella.store import Store, chunks, collection, runs, turns


@frozen
class GcReport:
    """The store's size before and after, and what is in it. A dry run predicts no compression."""

    bytes_before: int = 0
    bytes_after: int = 0
    tree_bytes: int = 0
    history_bytes: int = 0
    # They could be undone before, and no longer can.
    lost_runs: tuple[int, ...] = ()


class _DryRun(Exception):
    """Rolls the sweep back."""


def collect(
    location: StoreLocation,
    settings: LedgerSettings,
    emit: Emit,
    *,
    keep: int | None,
    dry_run: bool,
) -> GcReport:
    if not Store.exists(location):
        return GcReport()
    if not Store.is_writable(location):
        raise StellaError(f"{location.folder} is read-only; make it writable")
    ledger = Ledger(PathPolicy(location.root, state_dir=location.state_dir), emit, settings)
    store, cap = ledger.store, settings.max_saved_mb << 20
    with closing(ledger), _write_lock(ledger, ends_turns=not dry_run):
        collection.find_damage(store)
        before, packed = collection.store_bytes(store), chunks.bytes_on_disk(store)
        with _transaction(store, is_kept=not dry_run):
            for turn in turns.all_turns(store) if dry_run else ():
                runs.end_run(store, turn.run_id, "aborted", None, None)
            if (swept := collection.sweep(store, cap, None, (), keep)) is None:
                going = some_of([f"run {each}" for each in runs.unfinished_runs(store)])
                raise StellaError(f"nothing was collected while {going} is going; wait for its end")
        after, history = (
            before - packed + swept.tree_bytes + swept.history_bytes,
            swept.history_bytes,
        )
        if not dry_run:
            if not collection.compact(store, cap, swept, thorough=True):
                emit(Notice("the disk is too full to finish; free a few MiB, and run it again"))
            after = collection.store_bytes(store)
            history = max(0, chunks.bytes_on_disk(store) - swept.tree_bytes)
        return GcReport(before, after, swept.tree_bytes, history, tuple(swept.lost_runs))


@contextmanager
def _write_lock(ledger: Ledger, *, ends_turns: bool) -> Iterator[None]:
    """Another agent's open turn would stop the sweep, and may never send its end."""
    if ends_turns:
        end_open_turns(ledger)
    with ledger.writer.lock():
        yield


@contextmanager
def _transaction(store: Store, *, is_kept: bool) -> Iterator[None]:
    with suppress(_DryRun), store.transaction():
        yield
        if not is_kept:
            raise _DryRun
