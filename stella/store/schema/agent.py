"""Saved conversations."""

# Only the workspace's last conversation can be resumed, so only that one is kept.
TABLES: tuple[str, ...] = (
    """CREATE TABLE conversation (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        run_id INTEGER NOT NULL REFERENCES runs,
        content TEXT NOT NULL
    )""",
)
