"""Turn changes of state into the ledger's events. A folder has no event of its own."""

from collections.abc import Callable, Iterable

from stella.core.events import Crud, Emit, FileChange, Notice, Source
from stella.diff import LineDelta
from stella.ledger.capture import saved_delta
from stella.store import Store
from stella.store.records import Transition


def event_of(transition: Transition) -> Crud | None:
    had_file, has_file = (bool(side and side.digest) for side in (transition.old, transition.new))
    if had_file:
        return "U" if has_file else "D"
    return "C" if has_file else None


def counted_changes(
    store: Store, transitions: Iterable[Transition], reason: str, source: Source, emit: Emit
) -> list[FileChange]:
    changes = []
    for transition in transitions:
        if event := event_of(transition):
            delta = saved_delta(
                store, transition.old, transition.new, _meter(transition.path, emit)
            )
            if delta is None:
                emit(
                    Notice(f"{transition.path} changed, but is not counted: it could not be saved")
                )
            added, removed = delta or LineDelta(0, 0)
            changes.append(FileChange(transition.path, event, reason, added, removed, source))
    return changes


def _meter(path: str, emit: Emit) -> Callable[[float], None]:
    """For the rare count that runs long: a notice at its start, and one for each tenth."""
    shown = -1

    def show(done: float) -> None:
        nonlocal shown
        if (tenths := int(done * 10)) > shown:
            shown = tenths
            emit(Notice(f"counting the changed lines of {path}: {done:.0%}"))

    return show
