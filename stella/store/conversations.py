"""The workspace's last conversation, as the JSON that the agent makes of it."""

from stella.store.database import Database

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # Only the last conversation can be resumed, so only that one is kept.
    """CREATE TABLE conversation (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        run_id INTEGER NOT NULL REFERENCES runs,
        content TEXT NOT NULL
    )""",
)


def save_conversation(store: Database, run_id: int, content: str) -> None:
    store.insert("conversation", {"id": 1, "run_id": run_id, "content": content}, "REPLACE")


def load_conversation(store: Database) -> str | None:
    rows = store.query("SELECT content FROM conversation")
    return str(rows[0][0]) if rows else None
