"""Turn the paths that `ReadPolicy` denies into a plan that the backend can enforce, or refuse.

Mounts and Seatbelt can deny a path. Landlock can only grant, so it is given every other entry of
each folder above a denied path. A file that is made in such a folder later has no grant, and so
Landlock cannot hide anything in a folder that the command writes to.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from functools import lru_cache
from typing import NoReturn

from stella.core import log
from stella.core.errors import SandboxError
from stella.core.text import some_of
from stella.fs.paths import ancestors, is_within, outermost
from stella.policy import PathPolicy
from stella.policy.reads import DeniedPaths
from stella.sandbox.backends.base import Backend, is_temp_name, make_temp_folder
from stella.sandbox.backends.placeholders import Placeholders
from stella.sandbox.plan import ReadPlan
from stella.store.denied_copies import why_exposed

_USE_NAMESPACES = "use the namespaces backend (`stella doctor` says how)"


class ReadPlanner:
    """Plans the reads of one sandbox's launches. Several threads may use it at once."""

    def __init__(self, paths: PathPolicy, backend: Backend) -> None:
        policy = paths.reads
        assert policy is not None
        self._paths, self._policy, self._backend = paths, policy, backend
        self._writable = paths.writable_folders
        self._lock = threading.Lock()
        self._placeholders = Placeholders(self._writable)
        self.close = weakref.finalize(self, self._placeholders.close)
        self._denied: DeniedPaths | None = None
        self._plan = ReadPlan()
        # What a command could otherwise change or rename, and so free for the next one.
        self._fixed: tuple[str, ...] = ()
        # For Landlock: the folders whose entries were granted, and the stores that it cannot hide.
        self._listing = _Listing()
        self._open_stores: tuple[str, ...] = ()
        self._workspace_rules = policy.workspace_rules()
        policy.listeners.append(self._listing.note_change)

    def plan(self, protected: tuple[str, ...]) -> tuple[ReadPlan, tuple[str, ...]]:
        """The plan, and what must be read-only in place of these control files."""
        with self._lock:
            denied = self._update()
            for folder in self._open_stores:
                self._require_no_copy(folder)
            fixed = self._fixed
            if self._backend.read_denial == "mounts" and denied.rules:
                folder = self._placeholders.folder_for(denied)
                if folder != self._plan.placeholders:
                    self._plan = self._plan._replace(placeholders=folder)
                fixed += (folder.rpartition("/")[0],)
            return self._plan, _read_only(protected, fixed, denied)

    def check(self) -> None:
        """Raise if the files that are denied now would stop a command from starting."""
        with self._lock:
            self._update()

    def _update(self) -> DeniedPaths:
        denied = self._policy.refresh()
        if denied is not self._denied or self._listing.is_stale:
            self._denied = None
            self._replan(denied)
            self._denied = denied
        return denied

    def _replan(self, denied: DeniedPaths) -> None:
        # Nobody asked for the workspace's own git folder to be writable, so it may be denied.
        needed = [x for x in self._writable if x != f"{self._paths.root}/.git"]
        for folder in needed:
            if denied.covers(folder):
                what = "the workspace" if folder == self._writable[0] else "the writable folder"
                _refuse(f"{what} {folder} is denied; add --allow-read {folder}")
        if self._backend.read_denial == "landlock":
            self._plan = self._plan_grants(denied)
            return
        inside = [x for x, is_denied in denied.rules if is_denied and self.is_writable(x)]
        for path in inside:
            if below := next((x for x in needed if is_within(x, path)), None):
                _refuse(f"{path} is denied, and lies between two writable folders; drop {below}")
        if denied.covers("/"):
            _refuse("/ cannot be denied as a whole; name the folders in it")
        os.rmdir(temp := make_temp_folder())
        if denied.covers(temp):
            parent = os.path.dirname(temp)
            _refuse(f"{parent} is denied, and holds temporary files; set TMPDIR to another folder")
        self._plan, self._fixed = ReadPlan(denied.rules), (*inside, *denied.links)

    def _plan_grants(self, denied: DeniedPaths) -> ReadPlan:
        exposed = {x for x, is_denied in denied.rules if is_denied and self.is_writable(x)}
        if secrets := sorted(exposed - denied.of_store) or [
            *filter(self.is_writable, denied.links)
        ]:
            names = [x.removeprefix(f"{self._paths.root}/") for x in secrets]
            _refuse(
                f"the {self._backend.name} backend cannot hide {some_of(names)}, since Landlock "
                "cannot deny a file in a folder that the command may write; move it out of the "
                "workspace and the --writable folders, give --writable only the folders beside it, "
                f"let it be read with --allow-read {names[0]}, or {_USE_NAMESPACES}"
            )
        stores = {os.path.dirname(path) for path in exposed}
        self._open_stores = tuple(sorted(stores)) if self._workspace_rules else ()
        rules = tuple(rule for rule in denied.rules if rule[0] not in exposed)
        readable = self._listing.grants(denied._replace(rules=rules))
        return ReadPlan(rules, readable=readable, version=self._plan.version + 1)

    def _require_no_copy(self, folder: str) -> None:
        if not (why := why_exposed(folder, self._workspace_rules)):
            return
        name = folder.removeprefix(f"{self._paths.root}/")
        remove = f"remove {name}/store.db* and {name}/private"
        ways = f"{remove}, which the store in --state-dir does not need"
        if folder == str(self._paths.store.folder):
            ways = (
                f"drop what undo has saved with `stella gc --keep 0`; {remove}, and keep the "
                "store out of the writable folders with --state-dir DIR; lift the denial with "
                "--allow-read"
            )
        _refuse(
            f"the {self._backend.name} backend cannot hide the store in {name}, which {why}; "
            f"{ways}; or {_USE_NAMESPACES}"
        )

    def is_writable(self, path: str) -> bool:
        return any(is_within(path, x) for x in (*self._writable, *self._backend.always_writable))


class _Listing:
    """Lists the folders above the denied paths, and knows when it must do so again."""

    def __init__(self) -> None:
        self._folders: set[str] = set()
        self.is_stale = False

    def note_change(self, folder: str, name: str | None) -> None:
        # Every launch makes a temporary folder, which no other needs to read.
        self.is_stale |= folder in self._folders and not (name and is_temp_name(name))

    def grants(self, denied: DeniedPaths) -> tuple[str, ...] | None:
        """None if nothing is denied."""
        holes = {path for path, is_denied in denied.rules if is_denied}
        above = {folder for path in holes for folder in ancestors(path)}
        self._folders, self.is_stale = {x for x in above if not denied.covers(x)}, False
        found = [path for folder in self._folders for path in _entries_to_grant(folder)]
        found += (path for path, is_denied in denied.rules if not is_denied)
        return tuple(sorted(set(found) - holes - above)) if holes else None


def _entries_to_grant(folder: str) -> Iterator[str]:
    """A grant is for an inode, so one for a hard link could be for a denied file."""
    with log.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with log.suppress(OSError):
                if entry.is_symlink() or is_temp_name(entry.name):
                    continue
                if entry.is_dir() or entry.stat().st_nlink == 1:
                    yield entry.path


@lru_cache(maxsize=8)
def _read_only(
    protected: tuple[str, ...], fixed: tuple[str, ...], denied: DeniedPaths
) -> tuple[str, ...]:
    """Nothing is mounted below a mask, where it would be out of sight."""
    return tuple(
        x for x in outermost((*protected, *fixed)) if not denied.covers(os.path.dirname(x))
    )


def _refuse(why: str) -> NoReturn:
    raise SandboxError(f"the command was not started: {why}")
