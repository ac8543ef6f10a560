"""The schema, as a list that only grows. A store's `user_version` counts the steps it has had."""

from stella.store.schema import agent, foundry, ledger, tracking

# "STLA", so that someone else's database at our path is never taken for an empty store.
APPLICATION_ID = 0x53544C41

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (*ledger.TABLES, *tracking.TABLES, *foundry.TABLES, *agent.TABLES),
)
