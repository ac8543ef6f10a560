"""Read where HEAD and the stash are, and say how to put them back.

An undo restores files and never writes to `.git`, so a commit or a switch of branch outlasts it.
The commands suggested here change only `.git`, and so work before or after the files are restored.
"""

import os
from typing import NamedTuple

from stella.core.log import suppress
from stella.core.text import one_line
from stella.fs.files import read_regular
from stella.fs.paths import lexists
from stella.git.repository import Repository

_REF_BYTES = 4096
_LOG_BYTES = 1 << 20
# `packed-refs` is sorted, so the branches come before the remotes and the tags.
_PACKED_REFS_BYTES = (64 << 10, 64 << 20)
# Git's SYMREF_MAXDEPTH.
_MAX_SYMREFS = 5
# Digits of an object id: to show, and to be unambiguous in a command.
_SHOWN_DIGITS, _UNIQUE_DIGITS = 7, 12
_NOT_IN_REF_NAMES = frozenset(b" ~^:?*[\\\x7f" + bytes(range(32)))
# What a git command leaves while it waits for a conflict to be resolved. The first found counts.
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class Head(NamedTuple):
    """The state of a work tree's HEAD and of the stash."""

    # Such as `refs/heads/main`. None if HEAD is detached.
    branch: str | None = None
    # None on a branch that has no commit yet.
    commit: str | None = None
    # The id of `stash@{0}`, and the abbreviated ids of the rest, newest first, between spaces.
    stash: str | None = None
    older_stashes: str | None = None
    # A git command that has stopped half-way, such as `rebase`.
    unfinished: str | None = None
    # Refs in the reftable format are not read, so all of the above are None there. This holds the
    # names of the newest tables, which any change to a ref alters.
    reftable: str | None = None


def read_head(folder: str) -> Head | None:
    """Of the repository around a real path. None if there is none, or its refs cannot be read."""
    with suppress(OSError, ValueError):
        return _read_head(repository) if (repository := _enclosing(folder)) else None
    return None


def patch_prefix(root: str) -> str:
    """A real path, relative to the top of the work tree around it, with no slash at either end."""
    repository = _enclosing(root)
    return root[len(repository.top) :].strip("/") if repository else ""


def describe_move(before: Head, after: Head) -> list[str]:
    """Sentences on what changed in `.git`, each with the command that takes it back, in order."""
    if before == after:
        return []
    if before.reftable or after.reftable:
        return [
            "Git's refs may have changed, and undo does not change them back. Stella does not read "
            "the reftable format; `git reflog` and `git stash list` show what happened"
        ]
    sentences = []
    if after.unfinished and after.unfinished != before.unfinished:
        sentences.append(
            f"A `git {after.unfinished}` was left unfinished, and undo does not end it; "
            f"`git {after.unfinished} --quit && git reset -q` does"
        )
    if (before.branch, before.commit) != (after.branch, after.commit):
        sentences.append(
            f"HEAD moved from {_position(before)} to {_position(after)}, and undo does not move it "
            f"back; `{_way_back(before, after)}` does"
        )
    if before.unfinished and before.unfinished != after.unfinished:
        sentences.append(f"A `git {before.unfinished}` was ended, and undo does not resume it")
    return sentences + _describe_stashes(_stashes(before), _stashes(after))


def _enclosing(folder: str) -> Repository | None:
    """As git does, this passes over a `.git` folder that is not a repository."""
    while repository := Repository.around(folder, skip_home=False):
        if lexists(f"{repository.git_dir}/HEAD") or not os.path.isdir(repository.dot_git):
            return repository
        if repository.top == (folder := os.path.dirname(repository.top)):
            break
    return None


def _read_head(repository: Repository) -> Head:
    own, common = repository.git_dir, repository.common_dir
    if lexists(f"{common}/reftable/tables.list"):
        lists = (_read(f"{x}/reftable/tables.list", _LOG_BYTES) for x in (common, own))
        newest = (each.rstrip().rpartition(b"\n")[2][:_REF_BYTES] for each in lists)
        return Head(reftable=os.fsdecode(b" ".join(newest)) or "none")
    branch, commit = _resolve_head(repository)
    # The stash is its reflog, whose lines start with the old id and the new one.
    log = _read(f"{common}/logs/refs/stash", _LOG_BYTES).split(b"\n")[:-1]
    stashes = [_object_id(line.partition(b" ")[2].partition(b" ")[0]) for line in reversed(log)]
    older = " ".join(each[:_UNIQUE_DIGITS] for each in stashes[1:])
    unfinished = next((name for x, name in _UNFINISHED.items() if lexists(f"{own}/{x}")), None)
    return Head(branch, commit, stashes[0] if stashes else None, older or None, unfinished)


def _resolve_head(repository: Repository) -> tuple[str | None, str | None]:
    """The branch and the commit. Damage is a `ValueError`, lest it pass for an unborn branch."""
    branch, file = None, f"{repository.git_dir}/HEAD"
    for _ in range(_MAX_SYMREFS):
        # With `core.preferSymlinkRefs`, a symbolic ref is a symlink.
        if os.path.islink(file) and (target := os.readlink(file)).startswith("refs/"):
            text = b"ref:" + os.fsencode(target)
        else:
            text = _read(file, _REF_BYTES)
        if not text.startswith(b"ref:"):
            return branch, _object_id(text.strip())
        branch = _ref_name(text[4:].strip())
        file = f"{repository.common_dir}/{branch}"
        # A folder is what the branch `a/b` leaves at `a`.
        if not lexists(file) or os.path.isdir(file):
            return branch, _packed_ref(repository.common_dir, branch)
    raise ValueError("the symbolic refs form a loop")


def _packed_ref(common_dir: str, name: str) -> str | None:
    file, ending = f"{common_dir}/packed-refs", b" %s\n" % os.fsencode(name)
    for limit in _PACKED_REFS_BYTES:
        refs = read_regular(file, limit) if lexists(file) else b""
        if (end := refs.find(ending)) >= 0:
            return _object_id(refs[refs.rfind(b"\n", 0, end) + 1 : end])
        if len(refs) <= limit and refs[-1:] in (b"", b"\n"):
            return None
    raise ValueError("packed-refs is too large, or cut short")


def _read(file: str, limit: int) -> bytes:
    data = read_regular(file, limit) if lexists(file) else b""
    if len(data) > limit:
        raise ValueError("the file is too large")
    return data


def _object_id(text: bytes) -> str:
    if len(text) not in (40, 64) or text.strip(b"0123456789abcdef"):
        raise ValueError("not an object id")
    return text.decode()


def _ref_name(name: bytes) -> str:
    """Enough of git-check-ref-format(1) to keep the name inside `refs/`."""
    if not name.startswith(b"refs/") or b".." in name or not _NOT_IN_REF_NAMES.isdisjoint(name):
        raise ValueError("not a ref's name")
    return os.fsdecode(name)


def _position(head: Head) -> str:
    name = one_line(head.branch.removeprefix("refs/heads/")) if head.branch else "no branch"
    return f"{name} ({head.commit[:_SHOWN_DIGITS] if head.commit else 'no commits'})"


def _way_back(before: Head, after: Head) -> str:
    """`git switch` would refuse, or change the files. The old branch may have moved or gone too."""
    commit = (before.commit or "")[:_UNIQUE_DIGITS]
    if before.branch is None:
        return f"git update-ref --no-deref HEAD {commit} && git reset -q"
    reset = f"git reset -q {commit}" if commit else "git update-ref -d HEAD && git reset -q"
    if before.branch == after.branch:
        return reset
    return f"git symbolic-ref HEAD {_quoted(before.branch)} && {reset}"


def _quoted(name: str) -> str:
    """For a shell. A branch's name may hold `;`, `$(`, a backtick and bytes that are not text."""
    import shlex

    if name.isprintable() and "`" not in name:
        return shlex.quote(name)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(name)) + "'"


def _stashes(head: Head) -> list[str]:
    return [x[:_UNIQUE_DIGITS] for x in f"{head.stash or ''} {head.older_stashes or ''}".split()]


def _describe_stashes(before: list[str], after: list[str]) -> list[str]:
    sentences, old, new = [], set(before), set(after)
    # The oldest first, so that no command changes the number that a later one names.
    if made := [index for index, each in enumerate(after) if each not in old][::-1]:
        command = " && ".join(f"git stash drop 'stash@{{{index}}}'" for index in made)
        subject, them = _stash_subject(len(made))
        sentences.append(
            f"{subject} made, and undo does not drop {them}; `{command}` does, "
            f"and loses any ignored files in {them}"
        )
    if dropped := [each for each in reversed(before) if each not in new]:
        command = " && ".join(f"git stash store {each}" for each in dropped)
        subject, them = _stash_subject(len(dropped))
        sentences.append(
            f"{subject} popped or dropped, and undo does not bring {them} back; `{command}` does"
        )
    return sentences


def _stash_subject(count: int) -> tuple[str, str]:
    return ("A stash was", "it") if count == 1 else (f"{count:,} stashes were", "them")
