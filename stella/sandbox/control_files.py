"""Report the control files that changed during a confined command.

`PathPolicy` says which files those are. They are compared before and after every launch, so the
usual case, in which nothing changed, costs one `stat` for each file.
"""

import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stella.config.toml import parse_toml
from stella.core.errors import StellaError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.core.report import Violation
from stella.fs.files import StatKey, read_regular, stat_fields
from stella.fs.paths import is_within, lexists
from stella.policy import ControlPaths, PathPolicy
from stella.sandbox._launch import lib  # noqa: TID251


class _ControlFile(NamedTuple):
    mode: int
    # The key stands in for a file that is too large or unreadable.
    content: bytes | StatKey


class ControlSnapshot:
    """The control files at one moment: those in `paths`, or else those that the policy names."""

    def __init__(self, policy: PathPolicy, paths: ControlPaths | None = None) -> None:
        self._policy = policy
        self._paths = paths = paths or policy.control_paths()
        self.workspace = paths.workspace
        began = time.time_ns()
        folders = (*paths.hook_folders, *paths.tool_folders, paths.trust_folder)
        # Folders first, so that an entry that is created after the listing changes a folder's key.
        keys = {path: _stat_key(path) for path in (*paths.protected, *folders)}
        self.files: dict[str, _ControlFile] = {}
        for path in _list_files(paths):
            keys[path] = key = _stat_key(path)
            if key:
                self.files[path] = _ControlFile(key.mode, _content(path, key))
        found = {path: key for path, key in keys.items() if key}
        # Those of the protected paths that exist.
        self.protected = tuple(path for path in paths.protected if path in found)
        self._found = found
        self._keys = list(found.values())
        # A path that is missing from one of these folders is covered by that folder's key.
        self._missing = [p for p in keys if p not in found and p.rpartition("/")[0] not in keys]
        self._is_racy = any(key.is_racy(began) for key in self._keys)
        # On a tmpfs, a write through `mmap` need not change any of the file's times.
        self._on_tmpfs = [p for p, file in self.files.items() if file.content and _is_tmpfs(p)]

    def covers(self, path: str) -> bool:
        """Whether a real path is a control file or is below one, even one that does not exist."""
        return any(is_within(path, each) for each in self._paths.protected)

    def is_denied(self, path: str) -> bool:
        """Whether a rule denies reading a real path, or would if it existed."""
        return bool(self._policy.reads and self._policy.reads.denies(path))

    def latest(self) -> "ControlSnapshot":
        """The snapshot to start the next command with: this one, while it is current."""
        now = self._refreshed()
        # Some control files name others, so any change can add to the list.
        return now if now is self or now.files == self.files else ControlSnapshot(self._policy)

    def lists_every_path(self) -> bool:
        """A new worktree, submodule or link adds to them without changing any that is listed."""
        return self._policy.control_paths() == self._paths

    def violations(self) -> tuple[Violation, ...]:
        """One for each control file that has changed since this snapshot."""
        after = self._refreshed()
        if after is self:
            return ()
        found = []
        for path in sorted({*self.files, *after.files}):
            old, new = self.files.get(path), after.files.get(path)
            if old != new and not (
                self._is_foundry_manifest(path, old, new) or self._sets_upstream(path, old, new)
            ):
                verb = "created" if old is None else "removed" if new is None else "changed"
                name = path.removeprefix(f"{self.workspace}/")
                detail = f"{name} was {verb} during a confined call"
                found.append(Violation("control-files", detail))
        return tuple(found)

    def _refreshed(self) -> "ControlSnapshot":
        """A snapshot of the same paths now: this one, if their keys show that none changed."""
        try:
            is_current = (
                not self._is_racy
                and list(map(stat_fields, map(os.stat, self._found))) == self._keys
                and not any(map(lexists, self._missing))
                and all(map(self._has_same_content, self._on_tmpfs))
            )
        except OSError:
            is_current = False
        return self if is_current else ControlSnapshot(self._policy, self._paths)

    def _has_same_content(self, path: str) -> bool:
        return _content(path, self._found[path]) == self.files[path].content

    def _is_foundry_manifest(self, path: str, *versions: _ControlFile | None) -> bool:
        """Such a manifest may change: the gate decides if its tool runs, and Stella writes them."""
        return os.path.dirname(path) in self._paths.tool_folders and all(
            file is None or _has_foundry_table(path, file.content) for file in versions
        )

    def _sets_upstream(self, path: str, old: _ControlFile | None, new: _ControlFile | None) -> bool:
        """Whether this is a repository's config, in which only a branch's upstream changed."""
        folder, name = os.path.split(path)
        if not (old and new and old.mode == new.mode and name == "config"):
            return False
        # A hook may have that name too, and is not listed beside a repository's pointers.
        if f"{folder}/commondir" not in self._paths.files or folder in self._paths.hook_folders:
            return False
        from stella.git.upstream import changes_only_upstreams

        return (
            isinstance(old.content, bytes)
            and isinstance(new.content, bytes)
            and changes_only_upstreams(os.fsdecode(old.content), os.fsdecode(new.content))
        )


def _list_files(paths: ControlPaths) -> Iterator[str]:
    yield from paths.files
    for folder in paths.hook_folders:
        yield from (path for path in _entries(folder) if not path.endswith(".sample"))
    for folder in paths.tool_folders:
        yield from (path for path in _entries(folder) if path.endswith(".toml"))
    yield from _entries(paths.trust_folder)


def _entries(folder: str) -> list[str]:
    if lexists(folder):
        with suppress(OSError):
            return [f"{folder}/{name}" for name in os.listdir(folder)]
    return []


def _stat_key(path: str) -> StatKey | None:
    """The key of a symlink's target, or of the link itself if it dangles."""
    for get_status in (os.stat, os.lstat) if lexists(path) else ():
        with suppress(OSError):
            return StatKey.of(get_status(path))
    return None


def _content(path: str, key: StatKey) -> bytes | StatKey:
    if not stat.S_ISREG(key.mode):
        return b""
    if key.size <= MAX_SETTINGS_BYTES:
        with suppress(OSError):
            return read_regular(path, MAX_SETTINGS_BYTES)
    return key


def _is_tmpfs(path: str) -> bool:
    return sys.platform == "linux" and bool(lib.launch_is_tmpfs(os.fsencode(path)))


def _has_foundry_table(path: str, content: bytes | StatKey) -> bool:
    if isinstance(content, bytes):
        with suppress(StellaError):
            return isinstance(parse_toml(content, Path(path)).get("foundry"), dict)
    return False
