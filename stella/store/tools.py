"""Foundry tools: their witnesses, their append-only history, and whether each is on."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from stella.core.text import well_formed
from stella.store.database import Database

_APPEND_ONLY = "SELECT RAISE(ABORT, 'the history of tools is append-only')"
# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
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

Switch: TypeAlias = Literal["on", "new", "disabled"]

_STATES = """SELECT tool, version, manifest_digest, script_digest, gap_id, signature, witness_id,
    switch, needs_isolation, tripped, tripped_after_call, is_placed
    FROM tool_states JOIN tool_versions USING (tool, version)"""


@dataclass(frozen=True)
class Witness:
    """The result of a trial run of one exact manifest and script."""

    manifest_digest: str
    script_digest: str
    result: Literal["passed", "failed", "not run"]
    reason: str | None = None
    input: Mapping[str, Any] = field(default_factory=dict)
    output: str = ""
    view: str | None = None
    backend: str | None = None
    guarantees: tuple[str, ...] = ()
    witnessed_at: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Version:
    """One entry in a tool's history."""

    version: int
    # The version that this one restored, if a rollback made it.
    source: int | None
    manifest_digest: str
    script_digest: str
    gap_id: str | None
    signature: str | None
    witness_id: int
    created_at: float


@dataclass(frozen=True)
class ToolState:
    """An adopted tool, at its current version."""

    name: str
    version: int
    manifest_digest: str
    script_digest: str
    gap_id: str | None
    signature: str | None
    witness_id: int
    switch: Switch
    needs_isolation: bool
    tripped: str | None
    tripped_after_call: int | None
    is_placed: bool


def tool_states(store: Database) -> dict[str, ToolState]:
    return {row[0]: ToolState(*row) for row in store.query(f"{_STATES} ORDER BY tool")}


def tool_state(store: Database, name: str) -> ToolState | None:
    rows = store.query(f"{_STATES} WHERE tool = ?", [name])
    return ToolState(*rows[0]) if rows else None


def is_current(store: Database, state: ToolState) -> bool:
    """Whether `state` is up to date. The columns not compared are fixed for a version."""
    rows = store.query(
        "SELECT version, switch, needs_isolation, tripped FROM tool_states WHERE tool = ?",
        (state.name,),
    )
    return rows == [(state.version, state.switch, state.needs_isolation, state.tripped)]


def versions_of(store: Database, name: str) -> list[Version]:
    rows = _select(store, Version, "tool_versions WHERE tool = ? ORDER BY version", [name])
    return [Version(**row) for row in rows]


def bytes_of(store: Database, name: str, version: int) -> tuple[bytes, bytes]:
    """The manifest and the script."""
    [(manifest, script)] = store.query(
        "SELECT manifest, script FROM tool_versions WHERE tool = ? AND version = ?", [name, version]
    )
    return manifest, script


def append_version(
    store: Database,
    name: str,
    version: Version,
    files: tuple[bytes, bytes],
    switch: Switch,
    needs_isolation: bool,
) -> None:
    """Add the current version and reset the breaker. Call `mark_placed` after its files move."""
    row = {**vars(version), "tool": name, "manifest": files[0], "script": files[1]}
    with store.transaction():
        store.insert("tool_versions", row)
        store.query(
            "INSERT OR REPLACE INTO tool_states VALUES (?, ?, ?, ?, NULL, NULL, 0)",
            [name, version.version, switch, needs_isolation],
        )


def mark_placed(store: Database, name: str) -> None:
    store.query("UPDATE tool_states SET is_placed = 1 WHERE tool = ?", [name])


def set_switch(store: Database, name: str, switch: Switch, needs_isolation: bool) -> None:
    store.query(
        "UPDATE tool_states SET switch = ?, needs_isolation = ? WHERE tool = ?",
        [switch, needs_isolation, name],
    )


def trip(store: Database, name: str, version: int, reason: str) -> None:
    """Trip the tool's breaker, unless this version has been replaced meanwhile."""
    store.query(
        "UPDATE tool_states SET tripped = ?,"
        " tripped_after_call = (SELECT coalesce(max(id), 0) FROM bash_calls)"
        " WHERE tool = ? AND version = ? AND tripped IS NULL",
        [reason, name, version],
    )


def save_witness(store: Database, name: str, witness: Witness) -> int:
    row = {
        **vars(witness),
        "tool": name,
        "reason": witness.reason and well_formed(witness.reason),
        "input": json.dumps(witness.input),
        "guarantees": json.dumps(witness.guarantees),
    }
    return store.insert("witnesses", row)


def load_witness(store: Database, witness_id: int) -> Witness:
    [row] = _select(store, Witness, "witnesses WHERE id = ?", [witness_id])
    return _witness(row)


def witness_of(store: Database, name: str, digests: tuple[str, str]) -> Witness | None:
    """The latest witness of the manifest and script with these digests."""
    matching = "witnesses WHERE tool = ? AND manifest_digest = ? AND script_digest = ?"
    rows = _select(store, Witness, f"{matching} ORDER BY id DESC LIMIT 1", [name, *digests])
    return _witness(rows[0]) if rows else None


def _witness(row: dict[str, Any]) -> Witness:
    row.update(input=json.loads(row["input"]), guarantees=tuple(json.loads(row["guarantees"])))
    return Witness(**row)


@dataclass(frozen=True)
class InvocationRow:
    """One launch of a tool. If it was interrupted, the fields with defaults are left unset."""

    run_id: int
    tool: str
    version: int
    script_digest: str
    gap_id: str | None
    started_at: float
    duration_ms: float
    ok: bool | None = None
    exit_status: int | None = None
    timed_out: bool = False
    output_bytes: int = 0
    backend: str | None = None
    cpu_ms: float | None = None
    peak_memory_bytes: int | None = None
    denials: int = 0


def add_launch(store: Database, launch: InvocationRow) -> None:
    store.insert("invocations", vars(launch))


def latest_successes(store: Database, tool: str, version: int, limit: int) -> list[bool]:
    """Whether each finished launch of this version succeeded, the latest first."""
    rows = store.query(
        "SELECT ok FROM invocations WHERE tool = ? AND version = ? AND ok IS NOT NULL"
        " ORDER BY id DESC LIMIT ?",
        [tool, version, limit],
    )
    return [bool(ok) for (ok,) in rows]


def latest_launches(store: Database, tool: str, limit: int) -> list[InvocationRow]:
    latest = "invocations WHERE tool = ? ORDER BY version DESC, id DESC LIMIT ?"
    rows = _select(store, InvocationRow, latest, [tool, limit])
    for row in rows:
        row["ok"] = None if row["ok"] is None else bool(row["ok"])
        row["timed_out"] = bool(row["timed_out"])
    return [InvocationRow(**row) for row in rows]


def count_launches(store: Database, tool: str, from_version: int) -> int:
    [(count,)] = store.query(
        "SELECT count(*) FROM invocations WHERE tool = ? AND version >= ?", [tool, from_version]
    )
    return int(count)


def _select(store: Database, kind: type, source: str, values: list[object]) -> list[dict[str, Any]]:
    """Rows by column, for a dataclass whose fields are named after the columns of `source`."""
    columns = [each.name for each in fields(kind)]
    rows = store.query(f"SELECT {', '.join(columns)} FROM {source}", values)
    return [dict(zip(columns, row, strict=True)) for row in rows]
