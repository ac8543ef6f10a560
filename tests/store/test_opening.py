import sqlite3
from contextlib import closing

import pytest

from stella import StoreError
from stella.config.locations import StoreLocation
from stella.store import Store, runs
from stella.store.store import FORMAT, migrations


def execute(root, *statements):
    (root / ".stella").mkdir(exist_ok=True)
    with closing(sqlite3.connect(root / ".stella/store.db", isolation_level=None)) as database:
        return [database.execute(statement).fetchall() for statement in statements][-1]


def with_a_run(root):
    with closing(Store(StoreLocation(root))) as store:
        runs.start_run(store, runs.start_session(store), "call", "the task", None)


def newer(root):
    with_a_run(root)
    execute(root, f"PRAGMA user_version = {FORMAT + 1}")


def garbage(root):
    (root / ".stella").mkdir()
    (root / ".stella/store.db").write_bytes(b"not a database, but somebody's data\n" * 50)


def torn(root):
    with_a_run(root)
    with (root / ".stella/store.db").open("r+b") as file:
        file.truncate(6000)


def foreign(root):
    execute(root, "CREATE TABLE recipes (name)", "PRAGMA user_version = 7")


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [(newer, "upgrade Stella"), (garbage, "damaged"), (torn, "damaged"), (foreign, "move it away")],
)
def test_a_store_that_cannot_be_used_is_left_as_it_is(root, spoil, advice):
    spoil(root)
    before = (root / ".stella/store.db").read_bytes()

    with pytest.raises(StoreError, match=advice):
        Store(StoreLocation(root))

    assert (root / ".stella/store.db").read_bytes() == before


def test_a_new_migration_keeps_the_rows_and_a_failed_one_changes_nothing(root, monkeypatch):
    with_a_run(root)
    step = "ALTER TABLE runs ADD COLUMN colour TEXT"

    assert len(migrations()) == FORMAT
    monkeypatch.setattr("stella.store.store.FORMAT", FORMAT + 1)

    monkeypatch.setattr("stella.store.store.migrations", lambda: (*migrations(), (step, "NOT SQL")))
    with pytest.raises(StoreError):
        Store(StoreLocation(root))
    assert execute(root, "PRAGMA user_version") == [(FORMAT,)]

    monkeypatch.setattr("stella.store.store.migrations", lambda: (*migrations(), (step,)))
    Store(StoreLocation(root)).close()
    assert execute(root, "SELECT task, colour FROM runs") == [("the task", None)]
    assert execute(root, "PRAGMA user_version") == [(FORMAT + 1,)]


def test_a_store_that_stays_locked_says_so(root, monkeypatch):
    monkeypatch.setattr("stella.store.database.BUSY_TIMEOUT_S", 0.1)

    with (
        closing(Store(StoreLocation(root))) as holder,
        closing(Store(StoreLocation(root))) as store,
        holder.transaction(),
        pytest.raises(StoreError, match="locked by another program"),
    ):
        runs.start_session(store)


@pytest.mark.parametrize("name", ["store.db", "private"])
def test_state_is_never_written_through_a_link(root, tmp_path, name):
    (root / ".stella").mkdir()
    (root / ".stella" / name).symlink_to(tmp_path / "elsewhere")

    with pytest.raises(StoreError, match="symlink"):
        Store(StoreLocation(root))

    assert not (tmp_path / "elsewhere").exists()
