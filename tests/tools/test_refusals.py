"""A failed operation changes nothing and records nothing."""

import os
import resource
import sqlite3
from contextlib import closing

import pytest
from trees import populate, snapshot


def write(path, content="x\n"):
    return "write_file", {"path": path, "content": content}


def edit(path, old="a", new="b"):
    return "edit_file", {"path": path, "old_string": old, "new_string": new}


def read(path, **more):
    return "read_file", {"path": path, **more}


def delete(path):
    return "delete_file", {"path": path}


def nested(depth):
    return {"path": nested(depth - 1)} if depth else "a.txt"


REFUSALS = [
    (read("missing"), "No such file"),
    (edit("missing/deep"), "No such file"),
    (delete("missing"), "No such file"),
    (read("a.txt", offset=9), "past the end"),
    (edit("a.txt", old="absent"), "not in the file"),
    (edit("a.txt", old="\n"), "more than once"),
    (edit("a.txt", old=""), "old_string"),
    (write("a.txt/below"), "Not a directory"),
    (write("new/" + "n" * 300), "too long"),
    (write("q/" * 3000 + "a"), "too long"),
    (write("~/a.txt"), "outside the workspace"),
    (write("a.txt", "\ud800"), "surrogate"),
    (write("nul\0name"), "no path can"),
    (write("src"), "is a folder"),
    (write("new/"), "names a folder"),
    (read("src"), "is a folder"),
    (read("."), "workspace itself"),
    (delete("src"), "is a folder"),
    (delete("."), "names a folder"),
    (write("loop"), "symbolic links"),
    *(
        (call(path), "outside the workspace")
        for call in (read, write, edit, delete)
        for path in ("../outside/a.txt", "src/../../outside/a.txt", "door/a.txt", "{outside}/a.txt")
    ),
    *((call("escape"), "outside the workspace") for call in (read, write, edit)),
    (write("dangling"), "outside the workspace"),
    (write("../workspace-twin/a.txt"), "outside the workspace"),
    (("search", {"path": "door"}), "outside the workspace"),
    *((call("pipe"), "FIFO") for call in (read, write, edit, delete)),
    (("search", {"path": "pipe", "pattern": "a"}), "FIFO"),
    *(
        (call(path), "belongs to git")
        for call in (write, edit, delete)
        for path in (".git/config", "hooks/x", "src/.git/config", ".GIT/config", "src/.git")
    ),
    *(
        (call(path), "belongs to Stella")
        for call in (write, delete)
        for path in (
            "stella.toml",
            ".stella/tools/x.toml",
            ".stella/tools/proposed/../x",
            ".stella",
        )
    ),
    (read(".stella/store.db"), "own store"),
    (("nonesuch", {}), "use one of read_file"),
    (("read_file", {}), '"path" is a required property'),
    (("read_file", ["a.txt"]), "must be a JSON object"),
    (read("a.txt", offset=0), "offset"),
    (read("a.txt", lines=3), "It takes path, offset, limit, reason"),
    (read(b"a.txt"), "not JSON"),
    (("read_file", nested(65)), "64 levels"),
    (("bash", {"command": "touch x", "timeout_ms": 600_001}), "600000"),
    (("bash", {"command": "touch x\0"}), "NUL"),
    (("bash", {"command": "touch x #" + "." * (128 << 10)}), "128 KiB"),
    (("search", {"pattern": "("}), "not a valid regular expression"),
    *((("search", {"glob": glob}), "not a valid glob") for glob in ("[", "[[:x:]]", "\ud800")),
    (("search", {"path": "missing"}), "no file or folder"),
]


@pytest.fixture
def outside(root):
    folder = root.parent / "outside"
    populate(folder, {"a.txt": "a\n"})
    populate(root, {"a.txt": "a\nc\n", "src/b.txt": "b\n", ".git/hooks/x": "a\n"})
    populate(root, {".git/config": "a\n", "stella.toml": "# a\n"})
    links = {"door": folder, "escape": folder / "a.txt", "dangling": folder / "new"}
    for name, target in {**links, "loop": "loop", "hooks": ".git/hooks"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    return folder


def assert_nothing_recorded(session, root):
    assert session.end_turn().files_touched == ()
    with closing(sqlite3.connect(root / ".stella/store.db")) as store:
        for table in ("files_touched", "transitions", "pending_writes"):
            assert store.execute(f"SELECT * FROM {table}").fetchall() == []


@pytest.mark.parametrize(("call", "why"), REFUSALS, ids=lambda value: ascii(value)[:60])
def test_a_refusal_names_its_cause_and_leaves_no_trace(outside, session, root, call, why):
    name, arguments = call
    if "{outside}" in str(arguments):
        arguments = {**arguments, "path": arguments["path"].format(outside=outside)}
    before = snapshot(root.parent), snapshot(root / ".git")

    result = session.call(name, arguments)

    assert not result.ok
    assert why in result.output
    assert (snapshot(root.parent), snapshot(root / ".git")) == before
    assert_nothing_recorded(session, root)


@pytest.mark.parametrize("path", ["a.txt", "new/folders/b.txt"])
def test_a_write_that_runs_out_of_room_leaves_no_trace(session, root, path):
    populate(root, {"a.txt": "a\n"})
    before = snapshot(root)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, limits[1]))
    try:
        result = session.call(*write(path, "x" * (17 << 20)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert result.output.startswith(f"cannot write {path}: File too large")
    assert snapshot(root) == before
    assert_nothing_recorded(session, root)


def test_a_settings_file_is_protected_behind_a_link_too(session, root, user_scope, monkeypatch):
    populate(root, {"conf/real.toml": ""})
    (root / "stella.toml").symlink_to("conf/real.toml")
    monkeypatch.setenv("STELLA_HOME", str(root / "home"))

    assert "belongs to Stella" in session.call(*write("conf/real.toml")).output
    assert "belongs to Stella" in session.call(*write("home/stella.toml")).output
    assert session.call(*write("conf/other.toml")).ok


def test_a_tool_may_be_proposed(session, root):
    assert session.call(*write(".stella/tools/proposed/x.sh")).ok
    assert (root / ".stella/tools/proposed/x.sh").read_text() == "x\n"


def test_null_for_an_optional_argument_means_leaving_it_out(session, root):
    populate(root, {"a.txt": "a\n"})

    assert session.call(*read("a.txt", offset=None, reason=None, limit=2.0)).output == "1\ta"
