"""Whatever file tools and real commands do, the ledger equals a comparison made from scratch."""

import random
import shlex

import pytest
from trees import changes_between, git, populate, snapshot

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


def use_a_file_tool(chance, shell):
    path = some_path(chance, shell.root)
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
