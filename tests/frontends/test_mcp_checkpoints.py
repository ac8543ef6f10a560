"""What the MCP server's `changes` and `undo` do about others' work, and say that they left."""

import os

import pytest
from trees import git, populate, snapshot

import stella
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.frontends.mcp_server.checkpoints import Checkpoints


class Server:
    """Makes each call a run, as the server does."""

    def __init__(self, session):
        self._session, self._checkpoints = session, Checkpoints(session)

    def call(self, name, **arguments):
        assert self._session.call(name, arguments).ok
        self._session.end_turn()

    def changes(self):
        result = self._session.call_own_tool(self._checkpoints.tools["changes"], {})
        self._session.end_turn()
        return result.output

    def undo(self):
        result = self._checkpoints.undo({})
        return result.ok, result.output


@pytest.fixture
def server(session):
    return Server(session)


def test_an_edit_between_two_calls_stays(server, root):
    server.call("bash", command="echo 1 | tee a b")
    populate(root, {"a": "mine\n"})
    server.call("bash", command="echo 2 | tee -a a b")

    assert "a (+2 -0), and something else has changed it too\n  created b (+2 -0)\n" in (
        server.changes()
    )
    ok, text = server.undo()

    assert (ok, "Left:\n  a: changed since\nRestored:\n  b\n" in text) == (False, True)
    assert {path: x[1] for path, x in snapshot(root).items()} == {"a": b"mine\n"}


def test_another_process_keeps_its_runs(server, root):
    server.call("bash", command="mkdir new; echo 1 | tee shared new/ours")
    with stella.Session(root) as other:
        other.call("bash", {"command": "echo 2 | tee -a shared new/theirs"})

    assert "theirs" not in server.changes()
    ok, text = server.undo()

    assert not ok
    assert "  shared: changed since, by run 2\n" in text
    assert "a folder stays, since it holds other files: new" in text
    assert sorted(snapshot(root)) == ["new", "new/theirs", "shared"]


def test_under_a_run_that_is_going_a_command_is_left_and_a_write_is_undone(server, root):
    with stella.Session(root) as other:
        other.call("search", {})
        server.call("bash", command="touch whose")
        server.call("write_file", path="ours", content="")

        ok, text = server.undo()

    assert (ok, list(snapshot(root))) == (False, ["whose"])
    assert "  whose: it may hold work of the overlapping run 1; `stella undo 2`" in text


def test_a_call_that_the_user_has_undone_is_no_longer_part_of_the_task(server, root):
    server.call("write_file", path="a", content="")
    server.call("write_file", path="b", content="")
    with stella.Session(root) as user:
        user.undo()

    assert "1 file.\n  created a " in server.changes()
    assert (server.undo()[0], snapshot(root)) == (True, {})


def test_a_content_that_is_not_saved_is_named(root, user_scope):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 1\n"})
    populate(root, {"large": os.urandom(3 << 20)})
    with stella.Session(root) as session:
        server = Server(session)
        server.call("write_file", path="a", content="")
        server.call("bash", command="rm large")

        assert "no diff, since its contents are not saved: large" in server.changes()
        ok, text = server.undo()

    assert (ok, "  large: its old content is not saved" in text) == (False, True)


def test_a_commit_is_said_to_stay(server, root):
    git(root, "init")
    commit = "git -c user.name=T -c user.email=t@example.invalid commit -qm work"
    server.call("bash", command=f"touch a; git add a; {commit}")

    _, text = server.undo()

    assert "but see the notes" in text
    assert "HEAD" in text


def test_untracked_commands_are_said_to_be_unknown(root):
    with stella.Session(root, no_track=True) as session:
        server = Server(session)
        server.call("bash", command="touch a")

        assert all("tracking was off" in text for text in (server.changes(), server.undo()[1]))


def test_a_denied_files_content_is_in_no_diff(root):
    populate(root, {"secret": "made-up\n"})
    with stella.Session(root, deny_read=[str(root / "secret")]) as session:
        server = Server(session)
        server.call("bash", command="echo more >> secret")

        changes = server.changes()

    assert "updated secret" in changes
    assert "made-up" not in changes


def test_a_large_task_fits_in_one_result(server):
    server.call("bash", command="for n in $(seq 150); do seq 500 > $n; done")

    changes = server.changes()

    assert len(changes) < MAX_OUTPUT_BYTES
    assert all(x in changes for x in ("150 files.", "and 50 more", "the diff is cut here"))
