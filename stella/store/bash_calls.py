"""Each `bash` call, kept for the foundry to read at the end of the turn."""

from stella.core.text import well_formed
from stella.store.connection import Store

# A longer command is a program, and nobody repeats one with other arguments.
MAX_COMMAND_CHARACTERS = 4096


def add_bash_call(store: Store, run_id: int, command: str, ok: bool, duration_ms: float) -> None:
    is_kept = len(command) <= MAX_COMMAND_CHARACTERS and well_formed(command) == command
    store.query(
        "INSERT INTO bash_calls (session_id, command, ok, duration_ms, shape)"
        " SELECT session_id, ?, ?, ?, ? FROM runs WHERE id = ?",
        [command if is_kept else "", ok, duration_ms, None if is_kept else "", run_id],
    )


def unread_calls(store: Store, run_id: int) -> list[tuple[int, str]]:
    """Those of this run's session, and of sessions that died. A live one reads its own."""
    return store.query(
        """SELECT id, command FROM bash_calls WHERE shape IS NULL AND session_id NOT IN (
            SELECT session_id FROM runs WHERE status = 'running' AND id != ?
        )""",
        [run_id],
    )
