"""What is needed to see a command's changes and to take a run back."""

TABLES: tuple[str, ...] = (
    # A cache of the watched tree, one row a folder. Losing it costs only a first pass.
    """CREATE TABLE pictured_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    )""",
    # One row. Adding up `contents` would cost every run a look at all of them.
    """CREATE TABLE content_totals (
        saved_bytes INTEGER NOT NULL,
        swept_bytes INTEGER NOT NULL,
        sweeps INTEGER NOT NULL
    )""",
    "INSERT INTO content_totals VALUES (0, 0, 0)",
    """CREATE TRIGGER content_saved AFTER INSERT ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes + new.size;
    END""",
    """CREATE TRIGGER content_removed AFTER DELETE ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes - old.size;
    END""",
    # Paths that a run changed, but that also hold what it did not make.
    """CREATE TABLE outside_work (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        kind TEXT NOT NULL,
        UNIQUE (run_id, path, kind)
    )""",
    """CREATE TABLE pending_restores (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        reason TEXT NOT NULL,
        steps TEXT NOT NULL
    )""",
    # An undo is in force from when it is complete until it is itself undone.
    """CREATE TABLE undos (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        undone_run_id INTEGER NOT NULL REFERENCES runs,
        is_in_force INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX undos_by_undone_run ON undos (undone_run_id)",
)
