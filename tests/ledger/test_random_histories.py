"""Whatever file tools and real commands do, the ledger equals a comparison made from scratch."""

import os
import random
import shlex
import signal
import subprocess
from contextlib import ExitStack

import pytest
from trees import changes_between, git, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.ledger.history import files_of, recent_runs
from stella.ledger.undo import UndoRefused

# For a longer search, set this to some hundreds.
HISTORIES = int(os.environ.get("HISTORIES", "3"))
NAMES = ("a", "b.txt", "c d", "é", "sub", "lib")


def some_text(chance):
    lines = chance.choices(["one\n", "two\n", "three\r\n", "\n", "four"], k=chance.randrange(8))
    # Past the size at which a content gets a file of its own.
    return "".join(lines) + ("wide " * 30_000 + "\n") * (chance.random() < 0.05)


def some_path(chance, root):
    known = sorted(snapshot(root))
    if known and chance.random() < 0.7:
        return chance.choice(known)
    folders = ["", *(path + "/" for path, (_, data) in snapshot(root).items() if data is None)]
    return chance.choice(sorted(folders)) + chance.choice(NAMES)


def some_command(chance, root):
    one, other = (shlex.quote("./" + some_path(chance, root)) for _ in range(2))
    text = shlex.quote(some_text(chance)[:200])
    return chance.choice(
        [
            f"test -L {one} || printf %s {text} > {one}",
            f"test -L {one} || printf %s {text} >> {one}",
            f"test -L {one} || seq 30000 >> {one}",
            f"test -L {one} || : > {one}",
            f"mv {one} {other}",
            f"mv {one} ./swap && mv {other} {one} && mv ./swap {other}",
            f"test -L {one} || chmod {chance.choice(['755', '700', '770'])} {one}",
            f"test -f {one} && ! test -L {one} && chmod {chance.choice(['644', '600'])} {one}",
            f"rm -rf {one}; ln -s {chance.choice(['nowhere', 'elsewhere'])} {one}",
            f"rm -rf {one}; mkdir -p {one}/deep/er; printf %s {text} > {one}/deep/er/new",
            f"rm -rf {one}; printf %s {text} > {one}",
            f"rm -rf {one}",
            f"mkdir {one}",
            f"touch -h {one}",
        ]
    )


def use_a_file_tool(chance, shell, folder=""):
    path = folder + some_path(chance, shell.root / folder)
    name, arguments = chance.choice(
        [
            ("write_file", {"content": some_text(chance)}),
            ("edit_file", {"old_string": "o", "new_string": "0\n", "replace_all": True}),
            ("delete_file", {}),
        ]
    )
    shell.session.call(name, {"path": path, **arguments})


def assert_seen_exactly(shell, command):
    before = snapshot(shell.root)
    seen = shell(command)
    assert seen == changes_between(before, snapshot(shell.root)), command
    return seen


@pytest.mark.usefixtures("with_and_without_inotify")
@pytest.mark.parametrize("has_git", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_history_is_listed_exactly_patched_and_undone(
    open_shell, root, tmp_path, seed, has_git
):
    chance = random.Random(2 * seed + has_git)
    populate(root, {f"{top}/{n}": some_text(chance) for top in ("sub", "lib") for n in NAMES[:4]})
    if has_git:
        git(root, "init", "-q")
        git(root, "add", "-A")
    shell = open_shell()
    states = [snapshot(root)]
    for run in range(3):
        copy = shell.copy_to(tmp_path / f"before-{run}")
        for _ in range(14):
            if chance.random() < 0.25:
                use_a_file_tool(chance, shell)
            else:
                commands = [some_command(chance, root) for _ in range(chance.randint(1, 3))]
                assert_seen_exactly(shell, "\n".join([*commands, "true"]))
        shell.assert_patch_applies(copy)
        states.append(snapshot(root))

    for state in states[-2::-1]:
        last_undo = shell.undo()
        assert snapshot(root) == state
    shell.undo(last_undo)
    assert snapshot(root) == states[1]


KILLED = """
import os, sys, stella
stella.Session(sys.argv[1]).call("bash", {"command": f"{sys.argv[2]}\\nkill -9 {os.getpid()}"})
"""


def as_changes(records):
    return [(*x.crud_events, x.path, x.lines_added, x.lines_removed) for x in records]


class Troubles:
    """Three sessions in one workspace, and all that can go wrong. Random paths are in `work`."""

    def __init__(self, chance, root, open_shell, python):
        self.chance, self.root, self.python = chance, root, python
        self.shells = [open_shell() for _ in range(3)]
        # The commands in progress, which see whatever the others do meanwhile.
        self.running = {}

    def tree(self):
        """What is watched, but for the log that a server may be writing."""
        return {path: x for path, x in snapshot(self.root).items() if path != "server.log"}

    def script(self):
        commands = (some_command(self.chance, self.root / "work") for _ in range(2))
        return "\n".join(["cd work", *commands, "true"])

    def idle(self):
        return self.chance.choice([each for each in self.shells if each not in self.running])

    def check(self, seen, before):
        listed = [change for change in seen if change[1] != "server.log"]
        assert listed == changes_between(before, self.tree())

    def command(self):
        before = self.tree()
        self.check(self.idle()(self.script()), before)

    def file_tool(self):
        use_a_file_tool(self.chance, self.idle(), "work/")

    def end_turn(self):
        self.idle().session.end_turn()

    def start_command(self):
        if len(self.running) < 2:
            shell, stack = self.idle(), ExitStack()
            shell.session.call("search", {"pattern": "nothing"})
            stack.enter_context(shell.session._runtime.current.run.track_changes("a long one"))
            self.running[shell] = stack, self.tree()

    def work_in_command(self):
        if self.running:
            subprocess.run(self.script(), shell=True, cwd=self.root, capture_output=True)

    def end_command(self):
        if self.running:
            shell = self.chance.choice(list(self.running))
            stack, before = self.running.pop(shell)
            shell.events.clear()
            stack.close()
            changes = [each for each in shell.events if each.type == "file_change"]
            self.check([(x.event, x.path, x.lines_added, x.lines_removed) for x in changes], before)

    def kill(self):
        before = self.tree()
        assert self.python.run(KILLED, self.root, self.script()).returncode == -signal.SIGKILL
        found = files_of(StoreLocation(self.root), None, print)
        assert found.doubts.recovered
        assert bool(found.doubts.overlapped) >= bool(self.running)
        self.check(as_changes(found.shell_changes), before)

    def ignored_file(self):
        if not self.running:
            before = self.tree()
            self.check(self.shells[0](f"echo {self.chance.random()} >> .env"), before)

    def nested_repository(self):
        shell, before = self.idle(), self.tree()
        had_repository = (self.root / "vendor/.git").exists()
        self.check(shell("rm -rf vendor" if had_repository else "git init -q vendor"), before)
        assert f"vendor/.git {'was deleted' if had_repository else 'is new'}" in shell.notices

    def start_server(self, stack):
        argv = ["sh", "-c", "while echo . >> server.log; do sleep 0.01; done"]
        server = stack.enter_context(subprocess.Popen(argv, cwd=self.root))
        stack.callback(server.kill)

    def try_undo(self, *run_id, **options):
        """The undo's summary, or its error once that is seen to have changed nothing."""
        before = self.tree()
        try:
            summary = self.chance.choice(self.shells).session.undo(*run_id, **options)
        except stella.StellaError as error:
            self.check([], before)
            return error
        self.check(as_changes(summary.files_touched), before)
        return summary

    def undo_a_part(self):
        before, folder = self.tree(), "/work/" + self.chance.choice(("sub", "lib", "a"))
        part = self.try_undo(paths=[folder])
        changed = [path for _, path, _, _ in changes_between(before, self.tree())]
        assert all(f"/{path}/".startswith(f"{folder}/") for path in changed)
        if changed and self.chance.random() < 0.3:
            self.try_undo(part.run_id)
            assert self.tree() == before

    def undo(self):
        """Take back the latest run, perhaps piece by piece. False if none is left."""
        if self.chance.random() < 0.3:
            self.undo_a_part()
        if isinstance(result := self.try_undo(), UndoRefused):
            assert [each.path for each in result.conflicts] == ["server.log"], str(result)
            result = self.try_undo(skip_conflicts=True)
        if isinstance(result, stella.StellaError):
            assert "no run is left to undo" in str(result)
        return not isinstance(result, stella.StellaError)


@pytest.mark.usefixtures("with_and_without_inotify")
# In the last four, the runs overlap on a path whose folder one of them has made or replaced.
@pytest.mark.parametrize("seed", sorted({*range(HISTORIES), 108, 203, 232, 278}))
def test_any_troubled_history_is_known_or_flagged_and_walks_back(
    warm_python, open_shell, root, seed
):
    chance = random.Random(seed)
    files = {f"work/{top}/{n}": some_text(chance) for top in ("sub", "lib") for n in NAMES[:3]}
    populate(root, {**files, ".gitignore": ".env\n", ".env": "A=1\n", "vendor/lib.c": "int x;\n"})
    git(root / "vendor", "init", "-q")
    world = Troubles(chance, root, open_shell, warm_python)
    start = world.tree()
    steps = [world.command, world.file_tool, world.end_turn, world.work_in_command] * 8
    steps += [world.start_command, world.end_command] * 6 + [world.ignored_file] * 2
    steps += [world.kill, world.nested_repository]
    with ExitStack() as stack:
        if seed % 3 == 0:
            world.start_server(stack)
        for step in chance.sample(steps, len(steps)):
            step()
        while world.running:
            world.end_command()
        for shell in world.shells:
            shell.session.end_turn()
        assert any(run.overlapped for run in recent_runs(StoreLocation(root), 999, print))

        while world.undo():
            pass

    assert world.tree() == start


@pytest.fixture(params=["main", "linked"])
def repository(request, root, tmp_path):
    """Line ending conversion, two branches, a submodule, and work that is not committed."""
    library = tmp_path / "library"
    populate(library, {"lib.c": "int x;\n", ".gitignore": "*.o\n"})
    populate(root, {"crlf.txt": "a\r\nb\r\n", "src/app.py": "one\n", "old.py": "old\n"})
    for folder in (library, root):
        git(folder, "init", "-qb", "main")
        git(folder, "config", "core.autocrlf", "true")
        git(folder, "config", "user.name", "Test")
        git(folder, "config", "user.email", "test@example.invalid")
        git(folder, "add", "-A")
        git(folder, "commit", "-qm", "first")
    git(root, "submodule", "-q", "add", library, "vendor")
    git(root, "commit", "-qm", "vendor")
    git(root, "checkout", "-qb", "other")
    populate(root, {"crlf.txt": "a\r\nc\r\nd\r\n", "new/thing.py": "new\n"})
    git(root, "rm", "-q", "old.py")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "second")
    git(root, "checkout", "-q", "main")
    if request.param == "linked":
        git(root, "worktree", "add", "-q", "--detach", tmp_path / "linked")
        root = (tmp_path / "linked").resolve()
        git(root, "submodule", "-q", "update", "--init")
    populate(root, {"src/app.py": "one\nnot committed\n", "notes": "untracked\n"})
    return root


@pytest.mark.usefixtures("with_and_without_inotify")
def test_git_itself_is_just_another_command(open_shell, repository, tmp_path):
    shell = open_shell(repository)
    before, copy = snapshot(repository), shell.copy_to(tmp_path / "before")

    assert assert_seen_exactly(shell, "git stash -q -u")
    assert assert_seen_exactly(shell, "git checkout -q other")
    assert not assert_seen_exactly(shell, "git stash drop -q && git gc -q --prune=now")
    assert assert_seen_exactly(shell, "echo 'int y;' >> vendor/lib.c")
    assert assert_seen_exactly(shell, "echo lf >> crlf.txt; git commit -qam third")

    shell.assert_patch_applies(copy)
    git_files = {path: path.stat().st_mtime_ns for path in tmp_path.glob("**/.git/**/*")}
    shell.undo()
    assert snapshot(repository) == before
    assert git_files == {path: path.stat().st_mtime_ns for path in tmp_path.glob("**/.git/**/*")}
