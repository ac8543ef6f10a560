"""What is watched, what is attributed to a command, and what cannot be recorded."""

import ctypes
import errno
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from trees import git, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.core import limits
from stella.fs.files import StatKey
from stella.ledger.history import files_of, recent_runs
from stella.ledger.tracking import candidates, scan, tracker
from stella.runtime import Runtime
from stella.sandbox import Command

pytestmark = pytest.mark.usefixtures("with_and_without_inotify")


def test_an_edit_is_seen_with_the_same_size_and_its_mtime_put_back(shell, root):
    populate(root, {"f": "aaa\n"})

    for text in ("bbb", "ccc", "ddd"):
        command = f"cp -p f ../was; echo {text} 1<> f; touch -r ../was f"
        assert shell(command) == [("U", "f", 1, 1)]


def test_an_edit_within_one_tick_of_the_clock_is_seen(shell, root, monkeypatch):
    """As on a file system that keeps whole seconds: the stat key does not move at all."""
    populate(root, {"f": "aaa\n"})
    frozen = StatKey.of((root / "f").stat())
    frozen = frozen._replace(ctime_ns=(frozen.ctime_ns // 10**9 + 60) * 10**9)
    real = scan.parse_listing
    monkeypatch.setattr(scan, "parse_listing", lambda listing: real(listing) | {"f": frozen})

    assert shell("echo bbb > f") == [("U", "f", 1, 1)]


def test_rewriting_the_same_bytes_is_no_change(shell, root):
    populate(root, {"f": "a\n"})

    assert shell("echo a > f; touch f; echo x > gone; rm gone") == []


def test_what_a_person_changes_between_calls_is_not_attributed(shell, root):
    populate(root, {"f": "a\n", "old/g": "b\n"})
    shell("true")

    populate(root, {"f": "a\nby hand\n", "new/h": "c\n"})
    (root / "old").rename(root / "moved")

    assert shell("echo more >> f; echo more >> moved/g") == [
        ("U", "f", 1, 0),
        ("U", "moved/g", 1, 0),
    ]


def test_a_file_tool_and_a_command_each_keep_their_own_list(shell, root):
    shell.session.call("write_file", {"path": "f", "content": "a\n"})
    shell("echo b >> f")

    summary = shell.session.end_turn()

    assert [(each.path, each.crud_events) for each in summary.files_touched] == [("f", ("C",))]
    assert [(each.path, each.crud_events) for each in summary.shell_changes] == [("f", ("U",))]
    assert files_of(StoreLocation(root), None, print).shell_changes == summary.shell_changes


def test_a_command_that_fails_or_times_out_is_still_accounted_for(shell):
    shell.session.call("bash", {"command": "echo a > f; sleep 60", "timeout_ms": 500})

    assert [each.path for each in shell.session.end_turn().shell_changes] == ["f"]


def test_a_write_through_a_hard_link_changes_every_name(shell, root):
    populate(root, {"one/f": "a\n", "two/keep": ""})
    os.link(root / "one/f", root / "two/g")

    assert shell("echo b >> two/g") == [("U", "one/f", 1, 0), ("U", "two/g", 1, 0)]


def test_a_write_through_a_mapping_is_seen_once_it_is_closed(shell, root):
    populate(root, {"f": "aaa\n"})
    program = "import mmap; f = open('f', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 98"

    assert shell(f'{sys.executable} -c "{program}"') == [("U", "f", 1, 1)]


def test_lines_are_counted_on_the_text_of_a_large_utf16_file(shell, root):
    populate(root, {"f": ("Ċ\n" * 90_000).encode("utf-16")})

    assert shell(r"printf 'x\000\n\000' >> f") == [("U", "f", 1, 0)]


def test_odd_names_are_listed_and_undone(shell, root):
    names = ["new\nline", "-dash", os.fsdecode(b"\xff/\xfe" if sys.platform == "linux" else b"x/y")]
    populate(root, dict.fromkeys(names, "a\n"))
    before = snapshot(root)

    assert {path for _, path, _, _ in shell("rm -r -- *")} == set(names)
    shell.undo()
    assert snapshot(root) == before


def test_ignored_files_are_not_watched_unless_tracked_or_asked_for(open_shell, root):
    files = ["a.log", "kept.log", "build/x", "build/in/tracked", "data/raw/y", "data/z"]
    populate(root, {".gitignore": "*.log\nbuild/\n/data\n", **dict.fromkeys(files, "a\n")})
    git(root, "init", "-q")
    git(root, "add", "-f", "kept.log", "build/in/tracked")
    command = f"echo b | tee -a {' '.join(files)} .git/description"

    plain, watching = (open_shell(watch=x).unnamed(command) for x in ([], ["data/raw/**"]))

    assert [path for _, path, _, _ in plain] == ["build/in/tracked", "kept.log"]
    assert [path for _, path, _, _ in watching] == ["build/in/tracked", "data/raw/y", "kept.log"]


@pytest.mark.parametrize(("rules", "seen"), [("*\n", ["a.log", "f"]), ("*.log\n", ["f"])])
def test_a_repository_that_ignores_the_whole_workspace_hides_nothing(open_shell, root, rules, seen):
    populate(root, {".gitignore": rules, "in/project/f": "a\n"})
    git(root, "init", "-q")

    changes = open_shell(root / "in/project").unnamed("echo b | tee -a f a.log")

    assert [path for _, path, _, _ in changes] == seen


@pytest.mark.parametrize("rule", ["Icon\r\r", "Icon\r", "Icon\t", "v[[:digit:]]", "[[]x"])
def test_an_odd_rule_hides_just_what_it_hides_from_git(shell, root, rule):
    populate(root, {".gitignore": rule + "\n"})
    git(root, "init", "-q")

    changes = shell.unnamed(r"""mkdir Icon; touch Icon/a.js "$(printf 'Icon\r')" v1 vd '[x'""")

    listed = git(root, "ls-files", "-oz", "--exclude-standard").decode().split("\0")
    assert {path for _, path, _, _ in changes} == set(listed) - {"", ".gitignore"}


def test_a_file_is_watched_from_when_git_tracks_it(shell, root):
    populate(root, {".gitignore": "build/\n", "build/x": "a\n", "build/in/y": "a\n"})
    git(root, "init", "-q")

    assert shell.unnamed("git add -f build/x") == []
    assert shell.unnamed("echo b >> build/x") == [("U", "build/x", 1, 0)]
    assert shell.unnamed("echo c > build/in/y; git add -f build/in/y") == []
    assert "changes to build/in/y are not in the ledger" in shell.notices


def test_a_change_to_an_ignore_file_hides_nothing_until_the_next_run(shell, root):
    shell.session.call("write_file", {"path": ".gitignore", "content": "first\n"})
    hide = "echo second >> .gitignore; mkdir -p d; echo '*' > d/.gitignore"
    write = "echo a | tee -a first second d/third"

    changes = shell.unnamed(f"{hide}; {write}")
    assert {"first", "second", "d/third"} <= {path for _, path, _, _ in changes}
    assert len(shell.unnamed(write)) == 3
    shell.session.end_turn()
    assert shell.unnamed(write) == []


def test_a_file_that_stops_being_ignored_is_not_taken_for_a_new_one(shell, root):
    populate(root, {".gitignore": "data/\n", "data/precious": "a\n"})

    assert shell("rm .gitignore") == [("D", ".gitignore", 0, 1)]
    shell.session.end_turn()
    assert shell.unnamed("echo b >> data/precious") == [("U", "data/precious", 1, 0)]


def test_what_cannot_be_recorded_is_named(shell, root, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    populate(root, {"huge": "more than the limit\n"})

    assert shell("mkfifo pipe; echo x >> huge") == [("U", "huge", 0, 0)]
    assert "changes to pipe are not in the ledger: it is a FIFO" in shell.notices
    assert "not counted, since a content is not saved: huge" in shell.notices
    with pytest.raises(stella.StellaError, match=r"huge: its old content .* it is over 64 GiB$"):
        shell.undo()


def test_a_folder_that_could_not_be_listed_is_not_taken_for_an_empty_one(shell, root, monkeypatch):
    """The listing is made to fail, since modes do not stop root."""
    populate(root, {"locked/precious": "a\n"})
    (root / "locked").chmod(0o300)
    real = scan.list_folder

    def list_folder(path):
        if not os.stat(path).st_mode & 0o400:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(scan, "list_folder", list_folder)

    assert shell("chmod 700 locked") == []
    assert "changes to locked are not in the ledger: it cannot be listed" in shell.notices
    assert shell("rm locked/precious") == [("D", "locked/precious", 0, 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")
def test_an_overflowing_event_queue_loses_nothing(shell, root):
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    populate(root, {"a": "", "b": "", "last": "a\n"})
    flood = f"import os; [os.utime(name) for _ in range({most}) for name in 'ab']"
    shell("true")

    assert shell(f'{sys.executable} -c "{flood}"; echo b >> last') == [("U", "last", 1, 0)]
    assert shell("rm last") == [("D", "last", 0, 2)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")
def test_running_out_of_watches_loses_nothing(shell, root, monkeypatch):
    """The limit is the whole user's, so the kernel's refusal is put in after three watches."""
    library, watches = ctypes.CDLL(None, use_errno=True), []
    add_watch = library.inotify_add_watch

    def scarce(*arguments):
        watches.append(arguments)
        ctypes.set_errno(errno.ENOSPC)
        return add_watch(*arguments) if len(watches) <= 3 else -1

    library.inotify_add_watch = scarce
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: library)
    shell("true")

    assert shell("mkdir -p a/b/c/d; echo a > a/b/c/d/f") == [("C", "a/b/c/d/f", 1, 0)]
    assert shell("echo b >> a/b/c/d/f") == [("U", "a/b/c/d/f", 1, 0)]


def test_another_session_scanning_during_a_command_hides_nothing(shell, root, cli):
    populate(root, {"f": "a\n"})
    other = f'{cli.path} call bash \'{{"command": "true"}}\''

    assert shell(f"echo b >> f; {other}") == [("U", "f", 1, 0)]


def test_a_new_session_reads_only_what_changed(open_shell, root, monkeypatch):
    populate(root, {"same/f": "a\n", "g": "a\n"})
    first = open_shell()
    first("sleep 0.05")
    first.session.close()
    open_shell()("true")
    read, real = [], candidates.CandidateReader.read_all

    def read_all(reader):
        read.extend(entries := real(reader))
        return entries

    monkeypatch.setattr(candidates.CandidateReader, "read_all", read_all)

    assert open_shell()("echo b >> g") == [("U", "g", 1, 0)]
    assert read == ["g"]


def test_the_ledger_outlives_a_command_that_removes_it(shell, root):
    populate(root, {"tracked": "a\n", "stray": "b\n"})
    git(root, "init", "-q")
    git(root, "add", "tracked")

    assert shell("git clean -qfdx") == [("D", "stray", 0, 1)]
    assert "a command removed .stella" in shell.notices
    assert shell("echo c >> tracked") == [("U", "tracked", 1, 0)]
    shell.undo()
    assert [(root / name).read_text() for name in ("tracked", "stray")] == ["a\n", "b\n"]


@pytest.mark.parametrize("ends_turn", [False, True])
def test_a_session_outlives_a_person_who_removes_its_store(shell, root, ends_turn):
    shell("seq 30000 > large")
    if ends_turn:
        shell.session.end_turn()
    shutil.rmtree(root / ".stella")

    assert shell("echo more >> large") == [("U", "large", 1, 0)]


def test_a_session_follows_a_store_that_another_has_put_back(open_shell, root):
    first, second = open_shell(), open_shell()
    first("echo > a")
    second("echo > b")
    shutil.rmtree(root / ".stella")
    first("echo > c")
    second("echo > d")

    records = [files_of(StoreLocation(root), run, print).shell_changes for run in (1, 2)]

    assert [[record.path for record in each] for each in records] == [["a", "c"], ["b", "d"]]


def test_a_session_whose_store_was_replaced_by_a_new_one_changes_nothing_more(open_shell, root):
    old = open_shell()
    old("echo > a")
    shutil.rmtree(root / ".stella")
    open_shell()("echo > b")

    for call in [("bash", {"command": "echo > c"}), ("write_file", {"path": "c", "content": ""})]:
        with pytest.raises(stella.StoreError, match="was replaced while this session had it open"):
            old.session.call(*call)
    old.session.close()

    assert not (root / "c").exists()
    assert [run.status for run in recent_runs(StoreLocation(root), 9, print)] == ["running"]


@pytest.mark.parametrize("glob", ["{}/data", "{}/data/*", "./data/", "."])
def test_a_pattern_may_be_spelled_as_a_path(open_shell, root, glob):
    populate(root, {".gitignore": "data\n", "data/x": "a\n"})
    shell = open_shell(watch=[glob.format(root)], only_write=[glob.format(root)])

    assert shell("echo b >> data/x") == [("U", "data/x", 1, 0)]
    assert shell.session.end_turn().violations == ()


def test_no_track_sees_and_saves_nothing(open_shell, root):
    populate(root, {"large": "a\n" * 100_000})

    assert open_shell(no_track=True)("rm large") == []
    assert not (root / ".stella/private/contents").exists()


def test_only_write_refuses_a_file_tool_and_makes_a_command_a_violation(open_shell, root):
    shell = open_shell(only_write=["./src"])
    populate(root, {"src/a": "", "README": "a\n"})
    (root / "src/link").symlink_to("../README")

    for path in ("README", "src/link", "other/src/a"):
        refusal = shell.session.call("write_file", {"path": path, "content": "x"})
        assert "may write only to /src" in refusal.output
    assert not shell.session.call("delete_file", {"path": "README"}).ok
    assert shell.session.call("write_file", {"path": "src/new/b", "content": "x"}).ok
    assert shell.session.end_turn().violations == ()
    told = shell.session.call("bash", {"command": "echo b | tee -a src/a README"}).output
    summary = shell.session.end_turn()

    assert "makes this run fail" in told
    assert summary.status == "error"
    assert [(each.rule, each.detail) for each in summary.violations] == [
        ("only-write", "a command updated README, outside /src")
    ]


def test_a_lone_command_in_a_large_tree_is_seen_as_well(root, monkeypatch):
    monkeypatch.setattr(tracker, "_LARGE_INDEX_BYTES", 0)
    populate(root, {"d/f": "a\n"})
    command = Command(("sh", "-c", "echo b >> d/f"), root)

    for _ in range(2):
        with closing(Runtime(root, {}, has_one_command=True)) as runtime:
            [change] = runtime.execute(command).shell_changes
        assert (change.path, change.lines_added) == ("d/f", 1)
