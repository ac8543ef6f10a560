"""The foundry's tools, their history and their launches, and the calls that it learns from."""

_APPEND_ONLY = "SELECT RAISE(ABORT, 'the history of tools is append-only')"

TABLES: tuple[str, ...] = (
    # `shape` is null until the foundry has read the command, and empty if it has no shape.
    """CREATE TABLE bash_calls (
        id INTEGER PRIMARY KEY,
        session_id INTEGER NOT NULL REFERENCES sessions,
        command TEXT NOT NULL,
        ok INTEGER NOT NULL,
        duration_ms REAL NOT NULL,
        shape TEXT,
        arguments TEXT
    )""",
    "CREATE INDEX calls_by_shape ON bash_calls (shape, id, session_id, ok, arguments)",
    """CREATE TABLE bash_sessions (
        session_id INTEGER PRIMARY KEY REFERENCES sessions,
        first_call INTEGER NOT NULL,
        last_call INTEGER NOT NULL
    )""",
    "CREATE INDEX recent_bash_sessions ON bash_sessions (last_call)",
    """CREATE TRIGGER note_bash_session AFTER INSERT ON bash_calls BEGIN
        INSERT INTO bash_sessions VALUES (new.session_id, new.id, new.id)
            ON CONFLICT (session_id) DO UPDATE SET last_call = new.id;
    END""",
    # A gap that has had its turn. `tool` is null if authoring failed, for `reason`.
    """CREATE TABLE drafts (
        gap_id TEXT PRIMARY KEY,
        tool TEXT,
        reason TEXT,
        after_call INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE witnesses (
        id INTEGER PRIMARY KEY,
        tool TEXT NOT NULL,
        manifest_digest TEXT NOT NULL,
        script_digest TEXT NOT NULL,
        result TEXT NOT NULL,
        reason TEXT,
        input TEXT NOT NULL,
        output TEXT NOT NULL,
        view TEXT,
        backend TEXT,
        guarantees TEXT NOT NULL,
        witnessed_at REAL NOT NULL
    )""",
    "CREATE INDEX witnesses_by_tool ON witnesses (tool, id)",
    # `source` is the version that a rollback restored.
    """CREATE TABLE tool_versions (
        id INTEGER PRIMARY KEY,
        tool TEXT NOT NULL,
        version INTEGER NOT NULL,
        source INTEGER,
        manifest_digest TEXT NOT NULL,
        script_digest TEXT NOT NULL,
        gap_id TEXT,
        signature TEXT,
        witness_id INTEGER NOT NULL REFERENCES witnesses,
        created_at REAL NOT NULL,
        manifest BLOB NOT NULL,
        script BLOB NOT NULL,
        UNIQUE (tool, version)
    )""",
    f"CREATE TRIGGER no_version_update BEFORE UPDATE ON tool_versions BEGIN {_APPEND_ONLY}; END",
    f"CREATE TRIGGER no_version_delete BEFORE DELETE ON tool_versions BEGIN {_APPEND_ONLY}; END",
    # INSERT OR REPLACE deletes a row without firing the trigger above.
    f"""CREATE TRIGGER no_version_replace BEFORE INSERT ON tool_versions WHEN EXISTS (
        SELECT 1 FROM tool_versions
            WHERE id = new.id OR (tool = new.tool AND version >= new.version)
    ) BEGIN {_APPEND_ONLY}; END""",
    # `switch` is 'on', 'new' (never enabled) or 'disabled' (by a person). `tripped` is the
    # breaker's reason. `is_placed` is 0 between recording a version and placing its files.
    """CREATE TABLE tool_states (
        tool TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        switch TEXT NOT NULL,
        needs_isolation INTEGER NOT NULL,
        tripped TEXT,
        tripped_after_call INTEGER,
        is_placed INTEGER NOT NULL
    ) WITHOUT ROWID""",
    # `exit_status` and `ok` are null for a launch that was interrupted.
    """CREATE TABLE invocations (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        tool TEXT NOT NULL,
        version INTEGER NOT NULL,
        script_digest TEXT NOT NULL,
        gap_id TEXT,
        started_at REAL NOT NULL,
        duration_ms REAL NOT NULL,
        ok INTEGER,
        exit_status INTEGER,
        timed_out INTEGER NOT NULL,
        output_bytes INTEGER NOT NULL,
        backend TEXT,
        cpu_ms REAL,
        peak_memory_bytes INTEGER,
        denials INTEGER NOT NULL
    )""",
    "CREATE INDEX invocations_by_tool ON invocations (tool, version)",
)
