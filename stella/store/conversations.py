"""The workspace's last conversation, as the JSON that the agent makes of it."""

from stella.store.connection import Store


def save_conversation(store: Store, run_id: int, content: str) -> None:
    store.query(
        "INSERT OR REPLACE INTO conversation (id, run_id, content) VALUES (1, ?, ?)",
        [run_id, content],
    )


def load_conversation(store: Store) -> str | None:
    rows = store.query("SELECT content FROM conversation")
    return str(rows[0][0]) if rows else None
