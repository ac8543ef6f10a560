"""What git makes of denied files: none looks deleted, and the index is put back."""

import os
import threading
import time
from contextlib import closing

import pytest
from confinements import named, on
from trees import populate

from stella.sandbox import Command
from stella.sandbox.backends import placeholders

NAMESPACES = named("namespaces")
FILES = {"a": "a\n", "secrets/k": "k\n", "secrets/deep/k": "k\n", "secrets/pub": "p\n"}
SPLIT = "git update-index --split-index"
UNTRACK = "git rm -qr --cached secrets && git commit -qm untrack"
DELETIONS = "git log --all --reflog -m --diff-filter=D --format= --name-only"
SUBMODULE = (
    "git init -q ../sub && echo k > ../sub/k && git -C ../sub add k && git -C ../sub commit -qm k"
    " && git -c protocol.file.allow=always submodule -q add $PWD/../sub {} && git commit -qm sub"
)


@pytest.fixture
def rules(repository, bare):
    populate(repository, FILES)
    bare("git add . && git commit -qm add")
    return {"deny_read": (repository / "secrets",), "allow_read": (repository / "secrets/pub",)}


@on(NAMESPACES)
@pytest.mark.parametrize("has_exception", [True, False])
@pytest.mark.parametrize(
    ("before", "during"),
    [
        (SPLIT, ":"),
        ("touch .git/index.lock", "rm .git/index.lock"),
        ("mv .git/index .git/real; ln -s real .git/index", ":"),
        ("mv .git/index .git/real", "mv .git/real .git/index"),
        (UNTRACK, "git reset -q HEAD~"),
    ],
    ids=["split", "locked", "symlink", "absent", "changed"],
)
def test_a_denied_file_never_looks_deleted(run, bare, rules, before, during, has_exception):
    bare(before)
    deletions = bare(DELETIONS)
    line = f"{during}; echo b >> a; git commit -qam x; git commit -qm x .; git stash -q"

    outcome = run(
        f"{line}; git ls-files -d; git diff --cached --name-only; cat secrets/k; echo ran",
        settings=rules if has_exception else {"deny_read": rules["deny_read"]},
    )

    assert outcome.stdout == b"ran\n"
    assert bare(DELETIONS) == deletions


@on(NAMESPACES)
@pytest.mark.parametrize("before", [":", SPLIT])
def test_no_tracked_file_is_past_the_limit_of_a_listing(run, bare, rules, monkeypatch, before):
    monkeypatch.setattr(placeholders, "_MAX_UNTRACKED", 1)
    bare(f"touch secrets/new{{1..9}}; {before}")

    assert run("git ls-files -d; echo ran", settings=rules).stdout == b"ran\n"


@on(NAMESPACES)
@pytest.mark.parametrize(
    "before",
    [
        f"{SPLIT} && git update-index --no-split-index",
        "ln -s k secrets/link && ln -s ../.. secrets/deep/up && git add . && git commit -qm links",
        SUBMODULE.format("secrets/sub"),
        "git sparse-checkout set --no-cone /a /secrets/k /secrets/pub",
        "git sparse-checkout set --sparse-index secrets/other",
    ],
    ids=["once-split", "symlinks", "submodule", "sparse", "sparse-index"],
)
def test_git_passes_over_a_denied_folder(run, bare, rules, before):
    bare(f"{before} && git status")
    line = "echo b >> a; git stash -q && git stash pop -q && git commit -qam x && git status -s"

    outcome = run(f"{line}; cat secrets/link 2>/dev/null; cat secrets/pub", settings=rules)

    assert (outcome.stdout, outcome.stderr) == (b"p\n", b"")
    assert bare("git diff-index --name-only HEAD; git show --format= --name-only") == b"a\n"


@on(NAMESPACES)
def test_a_submodules_own_index_is_used(run, bare, rules, root):
    bare(SUBMODULE.format("sub"))
    line = "cd sub; touch new; git add -A && git commit -qam x && git show --format= --name-only"

    assert run(line, settings={"deny_read": (root / "sub/k",)}).stdout == b"new\n"


@on(NAMESPACES)
def test_a_later_command_sees_new_files_but_cannot_list_them(
    machine, sandbox_of, bare, rules, root
):
    sandbox = sandbox_of(machine.backend, **rules)
    command = Command(("sh", "-c", "ls secrets; ls -d secrets/new; git add -A && echo ok"), root)
    assert sandbox.run(command, confined=True).stdout == b"deep\nk\npub\nok\n"

    bare("touch secrets/new")

    assert sandbox.run(command, confined=True).stdout == b"secrets/new\nok\n"


@on(NAMESPACES)
def test_a_repository_that_is_made_between_commands_is_noticed(
    machine, sandbox_of, bare, rules, root
):
    sandbox = sandbox_of(machine.backend, **rules)
    bare("mv .git ../git")
    assert sandbox.run(Command(("true",), root), confined=True).exit_code == 0

    bare("mv ../git .git")

    outcome = sandbox.run(Command(("git", "status", "-s"), root), confined=True)
    assert (outcome.exit_code, outcome.stdout, outcome.stderr) == (0, b"", b"")


def make_racy(bare, root):
    """Track a `.env` that is as new as the index, as after a clone. Both are a minute old."""
    then = (time.time() - 60,) * 2
    populate(root, {".env": "X=1\n"})
    os.utime(root / ".env", then)
    bare("git config core.trustctime false && git add . && git commit -qm add")
    os.utime(root / ".git/index", then)
    return then


@on(NAMESPACES)
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_racy_entry_is_put_back_and_still_doubted(run, bare, repository, is_changed):
    then = make_racy(bare, repository)
    if is_changed:
        bare("echo X=2 > .env")
        os.utime(repository / ".env", then)

    assert run("touch a; git add a", settings={"hide_secrets": True}).exit_code == 0

    assert bare("git diff-index --name-only HEAD") == (b".env\na\n" if is_changed else b"a\n")


@on(NAMESPACES)
def test_the_size_that_marks_an_entry_as_changed_is_put_back(run, bare, repository):
    then = make_racy(bare, repository)
    bare("echo X=2 > .env")
    os.utime(repository / ".env", then)
    assert b"size: 0" in bare("git status; git ls-files --debug")
    bare("echo X=longer > .env")
    os.utime(repository / ".git/index", then)

    assert run("touch a; git add a", settings={"hide_secrets": True}).exit_code == 0

    assert bare("echo X=1 > .env; git status -s") == b"A  a\n"


@on(NAMESPACES)
def test_the_index_is_put_back_after_two_sandboxes_and_a_lock(
    machine, sandbox_of, bare, rules, root
):
    first, second = (sandbox_of(machine.backend, **rules) for _ in range(2))
    bare("echo changed > secrets/deep/k")
    with closing(second), closing(first):
        for sandbox in (first, second):
            assert sandbox.run(Command(("true",), root), confined=True).exit_code == 0
        (lock := root / ".git/index.lock").touch()
        (other_git := threading.Timer(0.2, lock.unlink)).start()
    other_git.join()

    assert bare("git diff-index --name-only HEAD") == b"secrets/deep/k\n"
