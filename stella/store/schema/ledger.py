"""Runs, and what each touched and was denied."""

# A path is TEXT, or a BLOB when the name is not UTF-8. Times are seconds since 1970, and a
# digest is SHA-256 in hex.
TABLES: tuple[str, ...] = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        started_at REAL NOT NULL
    )""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session_id INTEGER NOT NULL REFERENCES sessions,
        kind TEXT NOT NULL,
        task TEXT NOT NULL,
        model TEXT,
        status TEXT NOT NULL DEFAULT 'running',
        reason TEXT,
        cost_usd REAL,
        started_at REAL NOT NULL,
        ended_at REAL
    )""",
    "CREATE INDEX unfinished_runs ON runs (id) WHERE status = 'running'",
    *(
        f"""CREATE TABLE {table} (
            id INTEGER PRIMARY KEY,
            run_id INTEGER NOT NULL REFERENCES runs,
            path TEXT NOT NULL,
            crud TEXT NOT NULL,
            lines_added INTEGER NOT NULL,
            lines_removed INTEGER NOT NULL,
            events TEXT NOT NULL,
            UNIQUE (run_id, path)
        )"""
        for table in ("files_touched", "shell_changes")
    ),
    # Adding to `events` rewrites it whole. So once that is long, a live run's further entries wait
    # here, and join it when the run ends. The row's other columns are always up to date.
    """CREATE TABLE pending_touches (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        source TEXT NOT NULL,
        record_id INTEGER NOT NULL,
        event TEXT NOT NULL
    )""",
    # A null mode means that nothing was at the path. A folder has a mode and no digest.
    """CREATE TABLE transitions (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        old_mode INTEGER,
        old_digest TEXT,
        new_mode INTEGER,
        new_digest TEXT,
        UNIQUE (run_id, path)
    )""",
    # `data` is null when the content is large enough to have a file of its own.
    """CREATE TABLE contents (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        data BLOB
    )""",
    """CREATE TABLE denials (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        call TEXT NOT NULL,
        address TEXT,
        program TEXT
    )""",
    "CREATE INDEX denials_by_run ON denials (run_id)",
    """CREATE TABLE pending_writes (
        token TEXT PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        new_folders INTEGER NOT NULL,
        old_inode TEXT,
        effect TEXT
    ) WITHOUT ROWID""",
)
