import json
import os
import re
import shutil
import subprocess

import pytest
from trees import git, populate, snapshot

from stella.git.head import Head, describe_move, patch_prefix, read_head

COMMIT = "echo more >> a; git commit -qam more"
STASH = "echo $RANDOM$RANDOM >> a; git stash -q"
CONFLICT = f"git switch -qc other; echo x > a; git commit -qam x; git switch -q main; {COMMIT}"
UNBORN = "git update-ref -d HEAD; git rm -q --cached a"


def bash(folder, script):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def head_of(folder):
    head = read_head(str(folder))
    assert head is None or Head(*json.loads(json.dumps(head))) == head
    return head


def rev_parse(folder, *arguments):
    return git(folder, "rev-parse", *arguments).decode().strip()


@pytest.fixture
def committed(repository):
    bash(repository, "git config user.name Test; git config user.email test@example.invalid")
    bash(repository, "echo one > a; git add a; git commit -qm one")
    return repository


@pytest.mark.parametrize(
    ("script", "folder"),
    [
        ("mkdir -p sub/.git", "sub"),
        ("git pack-refs --all", "."),
        (f"git pack-refs --all; {COMMIT}", "."),
        ("git branch -m main/sub; git branch -m main; git gc -q; mkdir .git/refs/heads/main", "."),
        ("git switch -q --detach", "."),
        ("git -c core.preferSymlinkRefs=true switch -qc linked", "."),
        ("git symbolic-ref refs/heads/b refs/heads/main; git symbolic-ref HEAD refs/heads/b", "."),
        (f"git worktree add -q ../linked; cd ../linked; {COMMIT}", "../linked"),
        (f"git -c protocol.file.allow=always submodule -q add $PWD sub; {COMMIT}", "sub"),
        (
            "git init -q --object-format=sha256 sub; cd sub;"
            "git -c user.name=T -c user.email=t@example.invalid commit -qm x --allow-empty",
            "sub",
        ),
        (
            'seq -f "$(git rev-parse HEAD) refs/changes/%g" 2000 > .git/packed-refs;'
            "git pack-refs --all",
            ".",
        ),
    ],
)
def test_head_is_where_git_says_it_is(committed, script, folder):
    bash(committed, script)
    folder = (committed / folder).resolve()

    head = head_of(folder)

    assert head.commit == rev_parse(folder, "HEAD")
    assert (head.branch or "HEAD") == rev_parse(folder, "--symbolic-full-name", "HEAD")


def test_no_repository_an_unborn_branch_and_a_packed_stash(root, committed):
    bash(committed, f"{STASH}; git gc -q; git switch -q --orphan new")

    assert head_of(root.parent) is None
    assert head_of(committed) == Head("refs/heads/new", None, rev_parse(committed, "stash"))


@pytest.mark.parametrize(
    ("setup", "script", "said"),
    [
        ("", COMMIT, r"^HEAD moved from main \(\w{7}\) to main \(\w{7}\), and undo does not"),
        (COMMIT, "git reset -q --hard HEAD~", "HEAD moved"),
        ("echo dirty >> a; echo new > b", "git add .; git commit -qm all", "HEAD moved"),
        ("", f"git switch -qc topic; {COMMIT}", "from main .* to topic"),
        ("", f"{COMMIT}; git switch -qc topic", "from main .* to topic"),
        ("", "git branch -m renamed", "to renamed"),
        ("", f"git switch -q --detach; {COMMIT}", "to no branch"),
        ("git switch -q --detach", f"git switch -q main; {COMMIT}", "from no branch"),
        ("", "git switch -q --orphan new", r"to new \(no commits\)"),
        (UNBORN, "git add a; git commit -qm one", r"from main \(no commits\)"),
        (UNBORN, "git switch -qc topic; git add a; git commit -qm one", "to topic"),
        ("git switch -qc 'a;$(false)\"'", "git switch -q main", "from a;"),
        ("git switch -qc $'`false`\\xe2\\x80\\xae'", "git switch -q main", r"\\u202e"),
        (STASH, f"{STASH}; {STASH}", "^2 stashes were made"),
        (STASH, "git stash pop -q", "^A stash was popped or dropped"),
        (f"{STASH}; {STASH}", "git stash clear", "^2 stashes were popped"),
        (f"{STASH}; {STASH}", f"git stash drop -q 1; {STASH}", "made.*dropped"),
        (CONFLICT, "! git merge other", "^A `git merge` was left unfinished"),
        (CONFLICT, "! git rebase other", "git rebase.*HEAD moved"),
        (CONFLICT, "! git rebase --apply other", "git rebase.*HEAD moved"),
        (CONFLICT, "! git cherry-pick other", "git cherry-pick"),
        (f"{COMMIT}; {COMMIT}", "! git revert HEAD~", "git revert"),
        (CONFLICT, "! git format-patch -1 --stdout other | git am -3", "git am"),
    ],
)
def test_the_suggested_commands_put_git_back_once_the_files_are(committed, setup, script, said):
    def state():
        return bash(committed, "git status; git stash list --format=%H | sort"), snapshot(committed)

    bash(committed, setup)
    before, expected = head_of(committed), state()
    bash(committed, script)
    sentences = describe_move(before, head_of(committed))
    for path in snapshot(committed):
        (committed / path).unlink()
    populate(committed, {path: content for path, (_, content) in expected[1].items()})

    for sentence in sentences:
        bash(committed, re.search("; `(.*)` does", sentence)[1])

    assert re.search(said, " ".join(sentences))
    assert state() == expected
    assert describe_move(before, head_of(committed)) == []


def test_a_merge_that_was_ended_is_reported(committed):
    bash(committed, f"{CONFLICT}; ! git merge other")
    before = head_of(committed)
    git(committed, "merge", "--abort")

    [sentence] = describe_move(before, head_of(committed))

    assert "`git merge` was ended" in sentence


def test_staging_tagging_and_packing_move_nothing(committed):
    bash(committed, STASH)
    before = head_of(committed)
    bash(committed, "echo two > a; git add a; git tag v1; git branch other; git gc -q")

    assert describe_move(before, head_of(committed)) == []


def test_with_reftable_a_change_is_noticed_but_not_described(root):
    populate(root, {".git/HEAD": "ref: refs/heads/.invalid\n", ".git/reftable/tables.list": "1\n"})
    before = head_of(root)
    assert describe_move(before, head_of(root)) == []
    populate(root, {".git/reftable/tables.list": "1\n2\n"})

    [sentence] = describe_move(before, head_of(root))

    assert "reftable" in sentence
    assert before.branch is None


@pytest.mark.parametrize("file", ["HEAD", "refs/heads/main", "packed-refs", "logs/refs/stash"])
@pytest.mark.parametrize("damage", ["fifo", "device", "loop", "huge", "text"])
def test_a_damaged_file_gives_no_answer_rather_than_a_wrong_one(root, file, damage):
    populate(root, {".git/HEAD": "ref: refs/heads/main\n", f".git/{file}": "x refs/heads/main\n"})
    path = root / ".git" / file
    if damage == "huge":
        path.write_text("")
        os.truncate(path, 1 << 33)
    elif damage != "text":
        path.unlink()
        if damage == "fifo":
            os.mkfifo(path)
        else:
            path.symlink_to("/dev/zero" if damage == "device" else path.name)

    assert head_of(root) is None


@pytest.mark.parametrize(
    "name", ["refs/../../a", "/a", "refs/a\0", "refs/\x1b[2J", "refs/loop", ""]
)
def test_head_cannot_name_what_is_no_ref(root, name):
    populate(root, {".git/HEAD": f"ref: {name}\n", ".git/refs/loop": "ref: refs/loop\n"})
    populate(root, {"a": "1" * 40})

    assert head_of(root) is None


def test_the_patch_prefix_is_gits(committed):
    bash(committed, "mkdir -p 'b c/d/.git'; git init -q nested; git worktree add -q w; mkdir w/e")

    for folder in (committed / name for name in ("", "b c", "b c/d", "nested", "w/e")):
        assert patch_prefix(str(folder)) == rev_parse(folder, "--show-prefix").rstrip("/")
    shutil.rmtree(committed / ".git")
    assert patch_prefix(str(committed / "b c")) == ""
