"""The schema, as a list that only grows. A store's `user_version` counts the steps it has had.

A released step is never edited. To change the format, append a step, raise `FORMAT`, and add a
fixture of the new format beside the others in tests/store/.
"""

# "STLA", so that someone else's database at our path is never taken for an empty store.
APPLICATION_ID = 0x53544C41
FORMAT = 1


def migrations() -> tuple[tuple[str, ...], ...]:
    """A function, because a store that is up to date need not load them."""
    from stella.store.schema import agent, foundry, ledger, tracking

    return ((*ledger.TABLES, *tracking.TABLES, *foundry.TABLES, *agent.TABLES),)
