"""`write_file` loses no change that the model has not seen."""

import json
import os

import pytest

import stella
from stella.chat_session import ChatSession
from stella.ledger.files import ReadTracker

STALE = "changed since it was read or written; read it again"


def edit(session, old, new):
    return session.call("edit_file", {"path": "f", "old_string": old, "new_string": new})


def write(session, content="mine\n"):
    return session.call("write_file", {"path": "f", "content": content})


def read(session):
    return session.call("read_file", {"path": "f"})


def bash(session, command):
    assert session.call("bash", {"command": command}).ok


@pytest.mark.parametrize("padding", [0, 9 << 20], ids=["small", "large"])
def test_a_file_changed_since_it_was_read_is_not_overwritten(session, root, padding):
    path, write = root / "f", {"path": "f", "content": "mine\n"}
    path.write_text("first\n" + "." * padding)
    session.call("read_file", {"path": "f"})
    before = path.stat()
    path.write_text("other\n" + "." * padding)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert "changed since it was read" in session.call("write_file", write).output
    assert edit(session, "other", "edited").ok
    assert not session.call("write_file", write).ok
    assert path.read_text().startswith("edited\n")

    session.call("read_file", {"path": "f"})
    assert edit(session, "edited", "again").ok
    assert session.call("write_file", write).ok
    assert session.call("write_file", write).ok


def test_a_touch_that_changes_no_byte_does_not_block_a_write(session, root):
    (root / "f").write_text("a\n")
    session.call("read_file", {"path": "f"})
    os.utime(root / "f", (1, 1))

    assert session.call("write_file", {"path": "f", "content": "b\n"}).ok


@pytest.mark.parametrize("how", ["create", "overwrite", "edit", "edit a large file"])
def test_a_persons_edit_of_what_the_model_wrote_is_kept(session, root, how):
    if how != "create":
        (root / "f").write_text("old\n" + "." * (9 << 20) * ("large" in how))
    assert (edit(session, "old", "new") if "edit" in how else write(session, "new\n")).ok
    session.end_turn()
    (root / "f").write_text("per\n")

    assert STALE in write(session).output
    assert edit(session, "per", "person").ok
    assert STALE in write(session).output
    assert (root / "f").read_text() == "person\n"
    assert read(session).ok
    assert write(session).ok


def test_a_file_that_the_session_never_saw_or_that_is_gone_is_written(session, root):
    (root / "f").write_text("theirs\n")
    assert write(session).ok
    (root / "f").unlink()

    assert write(session).ok


@pytest.mark.parametrize("flags", [{}, {"no_track": True}])
def test_its_own_command_makes_a_read_stale_but_not_a_write(root, flags):
    with stella.Session(root, **flags) as session:
        write(session)
        bash(session, "echo formatted >> f")
        assert write(session).ok

        read(session)
        bash(session, "echo formatted >> f")
        assert STALE in write(session).output


@pytest.mark.parametrize("person_is_first", [False, True])
def test_a_command_does_not_hide_a_persons_edit(session, root, person_is_first):
    write(session)
    for is_person in (person_is_first, not person_is_first):
        if is_person:
            (root / "f").write_text("the person's\n")
        else:
            bash(session, "echo formatted >> f")

    assert STALE in write(session).output


def test_the_users_own_command_in_the_chat_is_a_persons_edit(root):
    with ChatSession(root) as chat:
        write(chat)
        chat.end_turn()
        chat.run_command("echo more >> f")

        assert STALE in write(chat).output


def test_its_own_undo_makes_a_read_stale_but_not_a_write(session, root):
    (root / "f").write_text("first\n")
    write(session)
    session.undo()
    assert write(session).ok

    read(session)
    session.undo()
    assert STALE in write(session).output


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    "first", [("read_file", {"path": "f"}), ("write_file", {"path": "f", "content": "b\n"})]
)
def test_a_resumed_conversation_knows_what_it_saw(root, script, first, is_edited):
    (root / "f").write_text("a\n")
    with stella.Session(root, script(first, "done")) as session:
        session.run("look", pipeline=False)
    if is_edited:
        (root / "f").write_text("the person's\n")

    second = "write_file", {"path": "f", "content": "mine\n"}
    with stella.Session(root, script(second, "done")) as session:
        session.run("rewrite it", pipeline=False, resume=True)

    assert (root / "f").read_text() == ("the person's\n" if is_edited else "mine\n")


def test_a_resumed_conversation_knows_that_a_read_hid_crs(root, script):
    (root / "f").write_bytes(b"a\r\n")
    for call, resume in (
        (("read_file", {"path": "f"}), False),
        (("search", {}), True),
        (("write_file", {"path": "f", "content": "b\n"}), True),
    ):
        with stella.Session(root, script(call, "done")) as session:
            session.run("go on", pipeline=False, resume=resume)

    assert (root / "f").read_bytes() == b"b\r\n"


def test_what_is_known_survives_json_and_a_damaged_entry_needs_a_read():
    large = {"digest": None, "key": [1, 2, 3, 4, 5], "read": True, "crs": True}
    tracker = ReadTracker()

    tracker.restore({"caf\udce9": large, "short": {**large, "key": [1]}, "odd": 3})

    unknown = {"digest": None, "key": None, "read": True, "crs": False}
    saved = json.loads(json.dumps(tracker.to_json()))
    assert saved == {"caf\udce9": large, "short": unknown, "odd": unknown}
