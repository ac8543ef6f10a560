"""What the user has asked a model for in this workspace."""

from stella.store.connection import Store


def recent_tasks(store: Store, limit: int) -> tuple[str, ...]:
    """Each task once, with the latest last."""
    rows = store.query(
        "SELECT task FROM runs WHERE kind = 'run' GROUP BY task ORDER BY max(id) DESC LIMIT ?",
        [limit],
    )
    return tuple(str(task) for (task,) in reversed(rows))
