"""Before a run is taken back, spare or name the work in its paths that it did not do."""

from collections.abc import Sequence

from stella.core.events import Emit, Notice
from stella.core.text import one_line
from stella.store import Store
from stella.store.blobs import has_blob
from stella.store.records import Transition, outside_work

_PATHS_NAMED = 20


def sparing_arrivals(
    store: Store, run_id: int, steps: Sequence[Transition], emit: Emit
) -> list[Transition]:
    """The steps back, without those that would delete a file which the run only moved in."""
    moved_in = outside_work(store, run_id, "moved_in")
    spared = {step.path for step in steps if step.path in moved_in and step.new is None}
    tell(emit, "left in place, since the run only moved it from an unwatched place", sorted(spared))
    return [step for step in steps if step.path not in spared]


def warn_of_losses(store: Store, run_id: int, steps: Sequence[Transition], emit: Emit) -> None:
    mixed = outside_work(store, run_id, "moved_in") | outside_work(store, run_id, "edited")
    shared = [step.path for step in steps if step.path in mixed]
    tell(emit, f"this also takes back work that run {run_id} was not seen to do, in", shared)
    unsaved = [
        step.path
        for step in steps
        if step.old and step.old.digest and not step.keeps_content
        if not has_blob(store, step.old.digest)
    ]
    tell(emit, "not saved, so a redo may not bring it back", unsaved)


def tell(emit: Emit, what: str, paths: Sequence[str]) -> None:
    if paths:
        more = f", and {len(paths) - _PATHS_NAMED:,} more" * (len(paths) > _PATHS_NAMED)
        emit(Notice(f"{what}: {', '.join(map(one_line, paths[:_PATHS_NAMED]))}{more}"))
