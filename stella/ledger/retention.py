"""Drop the saved contents that nothing needs, and then the oldest runs' until the rest fit."""

from collections.abc import Iterable

from stella.store import Store, blobs, pictures, runs
from stella.store.records import saved_digests_by_run

# A sweep looks at every content, so it waits until they have grown by a part of what is kept.
_LEAST_GROWTH_BYTES = 16 << 20
_GROWTH_DIVISOR = 8


def is_due(store: Store, cap: int) -> bool:
    totals = pictures.totals(store)
    growth = max(_LEAST_GROWTH_BYTES, totals.swept_bytes // _GROWTH_DIVISOR)
    return totals.saved_bytes > min(cap, totals.swept_bytes + growth)


def sweep(store: Store, cap: int, run_id: int, pinned: Iterable[str]) -> bool:
    """Returns whether it took place. It waits for a time when `run_id` is the only run alive."""
    with store.transaction():
        # Another run may need a content that it has told nobody about yet.
        if runs.unfinished_runs(store) != [run_id]:
            return False
        sizes = blobs.sizes(store)
        kept = {*pinned, *pictures.pictured_digests(store)}
        total = sum(sizes.get(each, 0) for each in kept)
        for age, digests in enumerate(saved_digests_by_run(store)):
            total += sum(sizes.get(each, 0) for each in digests - kept)
            if age and total > cap:
                break
            kept |= digests
        blobs.remove(store, sizes.keys() - kept)
        pictures.count_sweep(store)
    return True
