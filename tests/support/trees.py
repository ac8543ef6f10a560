"""Look at a folder from scratch, with none of Stella's code."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import oracle
import pytest


def snapshot(root):
    """Every path outside `.git` and `.stella`, with its mode and its bytes or link target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", ".stella")]
        for name in {*folders, *files} - {".git"}:
            path = Path(folder, name)
            mode = path.lstat().st_mode
            content = None
            if stat.S_ISLNK(mode):
                content = os.fsencode(os.readlink(path))
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
            found[str(path.relative_to(root))] = (mode, content)
    return found


def as_git_sees(tree):
    """A snapshot with only what a patch can carry: no folders, and one bit of each mode."""
    return {
        path: (stat.S_IFMT(mode), mode & stat.S_IXUSR, content)
        for path, (mode, content) in tree.items()
        if content is not None
    }


def populate(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def git(folder, *arguments, **options):
    need("git")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def changes_between(before, after):
    """Two snapshots as the ledger should list them, with the oracle's counts."""
    changes = []
    for path in sorted(before.keys() | after.keys()):
        old, new = (tree.get(path, (0, None)) for tree in (before, after))
        if old != new and (old[1], new[1]) != (None, None):
            event = "C" if old[1] is None else "D" if new[1] is None else "U"
            changes.append((event, path, *oracle.delta(old[1] or b"", new[1] or b"")))
    return changes


def listed(records):
    """JSON records, in the form that `changes_between` gives."""
    return [
        ("".join(r["crud_events"]), r["path"], r["lines_added"], r["lines_removed"])
        for r in records
    ]
