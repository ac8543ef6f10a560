"""One row for each launch of a foundry tool."""

from dataclasses import dataclass, fields

from stella.store.connection import Store


@dataclass(frozen=True)
class Launch:
    """One that was interrupted has only the fields without a default."""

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


_COLUMNS = [each.name for each in fields(Launch)]
_INSERT = (
    f"INSERT INTO invocations ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
)


def add_launch(store: Store, launch: Launch) -> None:
    store.query(_INSERT, list(vars(launch).values()))


def latest_verdicts(store: Store, tool: str, version: int, limit: int) -> list[bool]:
    """Whether each finished launch of this version succeeded, the latest first."""
    rows = store.query(
        "SELECT ok FROM invocations WHERE tool = ? AND version = ? AND ok IS NOT NULL"
        " ORDER BY id DESC LIMIT ?",
        [tool, version, limit],
    )
    return [bool(ok) for (ok,) in rows]


def latest_launches(store: Store, tool: str, limit: int) -> list[Launch]:
    rows = store.query(
        f"SELECT {', '.join(_COLUMNS)} FROM invocations WHERE tool = ?"
        " ORDER BY version DESC, id DESC LIMIT ?",
        [tool, limit],
    )
    launches = []
    for row in rows:
        values = dict(zip(_COLUMNS, row, strict=True))
        values["ok"] = None if values["ok"] is None else bool(values["ok"])
        values["timed_out"] = bool(values["timed_out"])
        launches.append(Launch(**values))
    return launches


def count_launches(store: Store, tool: str, from_version: int) -> int:
    [(count,)] = store.query(
        "SELECT count(*) FROM invocations WHERE tool = ? AND version >= ?", [tool, from_version]
    )
    return int(count)
