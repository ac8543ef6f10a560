"""What may not be read: `--deny-read`, `--hide-secrets`, and the exceptions of `--allow-read`.

Each rule is a real path, and covers all below it. The longest that covers a path decides, and an
exception wins a tie. The store is always denied too, since it may hold earlier copies.

A sandbox needs the rules whose paths exist, before each launch. So the folders that decide that
are watched, and a launch after which nothing changed costs one `poll`.
"""

import errno
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stella.config.locations import PRIVATE_FOLDER, STATE_FOLDER, STORE_FILE, StoreLocation
from stella.config.settings import SandboxSettings
from stella.core import log
from stella.fs.folder_watch import FolderWatch
from stella.fs.mounts import bind_aliases
from stella.fs.paths import ancestors, fold_name, home_folder, is_within
from stella.policy.control_files import walk_path
from stella.policy.credentials import credential_names, credential_paths
from stella.policy.env_files import EnvFileFinder, is_env_file, is_template_name

_STORE_NAMES = (PRIVATE_FOLDER, *(STORE_FILE + x for x in ("", "-wal", "-shm", "-journal")))


class DeniedPaths(NamedTuple):
    """The rules that have an effect now."""

    # In order of path: each that is denied (True), and each exception below one (False).
    rules: tuple[tuple[str, bool], ...] = ()
    # Those of the denied paths that are a store's files.
    of_store: frozenset[str] = frozenset()
    # Symlinks that lead to a denied path. Without one, the next Stella would not deny it.
    links: tuple[str, ...] = ()

    @property
    def secrets(self) -> list[str]:
        return [path for path, is_denied in self.rules if is_denied and path not in self.of_store]

    def covers(self, path: str) -> bool:
        return next((x for rule, x in reversed(self.rules) if is_within(path, rule)), False)


class ReadPolicy:
    """The rules of one workspace. Several threads may use it at once."""

    def __init__(
        self, store: StoreLocation, settings: SandboxSettings, writable: tuple[str, ...]
    ) -> None:
        self._root, self._writable = str(store.root), writable
        self._hides_secrets = settings.hide_secrets
        self._allowed = dict.fromkeys(map(str, settings.allow_read), False)
        self._named = dict.fromkeys(map(str, settings.deny_read), True) | self._allowed
        # As JSON can hold them.
        self.as_given = [*map(str, settings.deny_read)], [*self._allowed], self._hides_secrets
        # A store from before `--state-dir` was given may still be in the workspace.
        folders = {str(store.folder), os.path.join(self._root, STATE_FOLDER)}
        self._store_paths = frozenset(f"{x}/{name}" for x in folders for name in _STORE_NAMES)
        # Each is told of every change in a folder above a rule: the folder, and perhaps the name.
        self.listeners: list[Callable[[str, str | None], None]] = []
        self._lock = threading.Lock()
        # That of the process which is up to date. A fork shares its events, and starts again.
        self._pid = 0
        self._watch: FolderWatch | None = None
        self._env_files: EnvFileFinder | None = None
        self._table = _folded(self._named)
        # What would matter if it were replaced; the same with the folders above.
        self._paths = [*self._named, *self._store_paths]
        self._steps: set[str] = set()
        self._denied = DeniedPaths()

    def workspace_rules(self) -> str:
        """Equal for equal rules about the workspace's files, and empty if none denies any."""
        inside = sorted(x for x in self._named.items() if is_within(x[0], self._root))
        has_any = self._hides_secrets or any(is_denied for _, is_denied in inside)
        return ascii((self._hides_secrets, inside)) if has_any else ""

    def denies(self, path: str) -> bool:
        """Whether a real path is denied, or would be if it existed. Links are as of `refresh`."""
        table = self._table
        if (is_denied := table.get(folded := _fold(path))) is not None:
            return is_denied
        if self._hides_secrets and is_env_file(self._root, path):
            return True
        return next((table[x] for x in ancestors(folded) if x in table), False)

    def has_exception_below(self, folder: str) -> bool:
        return any(is_within(path, folder) for path in self._allowed)

    def last_seen(self) -> DeniedPaths:
        return self._denied if self._pid else self.refresh()

    def refresh(self) -> DeniedPaths:
        """The same object as the last time, unless it differs."""
        with self._lock:
            # Reading the events consumes them, so an interrupt must lead to a new start.
            last_pid, self._pid, pid = self._pid, 0, os.getpid()
            if self._watch is None or last_pid != pid:
                self._start()
            elif self._has_changed(self._watch):
                self._look(self._watch)
            self._pid = pid
            return self._denied

    def close(self) -> None:
        with self._lock:
            if self._watch:
                self._watch.close()
            self._watch = None

    def _start(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = watch = FolderWatch((self._root, home_folder() or "/"))
        self._env_files = EnvFileFinder(self._root, watch) if self._hides_secrets else None
        for listener in self.listeners:
            listener("/", None)
        self._look(watch)

    def _has_changed(self, watch: FolderWatch) -> bool:
        changes, env_files, has_changed = watch.changes(), self._env_files, False
        if env_files and (changes or env_files.unlisted):
            has_changed = env_files.apply(changes)
        for folder, name in changes:
            for listener in self.listeners:
                listener(folder, name)
            # A folder of keys may gain a symlink to one that is elsewhere.
            has_changed |= self._table.get(_fold(folder), False)
            has_changed |= (os.path.join(folder, name) if name else folder) in self._steps
        return has_changed

    def _look(self, watch: FolderWatch) -> None:
        """Find the rules again, until every folder that was looked in had been watched before."""
        watched: set[str] = set()
        spelled = credential_names() if self._hides_secrets else ()
        while True:
            self._steps = {"/"}
            for path in (*self._paths, *spelled):
                while path and path not in self._steps:
                    self._steps.add(path)
                    path = path.rpartition("/")[0]
            folders = [x for x in self._steps - watched if os.access(f"{x}/.", os.F_OK)]
            if watched and not folders:
                return
            for folder in folders:
                watch.add(folder)
            watched.update(folders)
            self._paths = self._find(spelled)

    def _find(self, spelled: tuple[str, ...]) -> list[str]:
        """Returns every path that would matter if it were created, removed or replaced."""
        table = dict.fromkeys(credential_paths() if self._hides_secrets else (), True)
        links = [
            step
            for path in spelled
            if any(is_within(path, folder) for folder in self._writable)
            for step, is_link in walk_path(path)
            if is_link
        ]
        seen = list(self._add_env_files(table, links))
        table |= self._named
        table = dict.fromkeys(self._store_paths, True) | table
        rules, of_store = _effective(_existing(table)), set(self._store_paths)
        for path, alias in list(bind_aliases(rules)):
            if alias not in table:
                table[alias] = rules[alias] = DeniedPaths(tuple(rules.items())).covers(path)
                of_store.update([alias] if path in of_store else [])
                rules = _effective(rules)
        self._table = _folded(table | rules)
        found = DeniedPaths(tuple(rules.items()), frozenset(of_store), tuple(sorted(set(links))))
        if found != self._denied:
            self._denied = found
        return [*table, *seen]

    def _add_env_files(self, table: dict[str, bool], links: list[str]) -> Iterator[str]:
        """Yields the paths that the symlinks among them pass through."""
        if not (env_files := self._env_files):
            return
        for folder in env_files.unlisted:
            table.update(dict.fromkeys(_locked_folder(folder), True))
        for path in sorted(env_files.paths):
            if not os.path.islink(path):
                table.update({path: True} if is_env_file(self._root, path) else {})
                continue
            steps = list(walk_path(path))
            yield from (step for step, _ in steps)
            target = steps[-1][0]
            if _is_data(target) and not is_template_name(os.path.basename(target)):
                table[target] = True
                links += [x for x, is_link in steps if is_link and target not in self._allowed]


def _existing(table: dict[str, bool]) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for path, is_denied in table.items():
        try:
            os.stat(path)
            # A symlink that has since appeared on the way moves a denial, and voids an exception.
            if (real := os.path.realpath(path)) == path:
                found[path] = is_denied
            elif is_denied:
                found.setdefault(real, True)
        except OSError as error:
            if is_denied and error.errno == errno.EACCES:
                found.update(dict.fromkeys(_locked_folder(os.path.dirname(path)), True))
    return found


def _locked_folder(folder: str) -> list[str]:
    """The folder whose mode keeps us out of this one, if it is ours: a command could open it."""
    for each in (folder, *ancestors(folder)):
        with log.suppress(OSError):
            return [each] if os.lstat(each).st_uid == os.geteuid() else []
    return []


def _effective(table: dict[str, bool]) -> dict[str, bool]:
    """Without the rules that only repeat the one above them. A folder sorts before its entries."""
    rules: dict[str, bool] = {}
    for path, is_denied in sorted(table.items()):
        if is_denied != next((rules[x] for x in ancestors(path) if x in rules), False):
            rules[path] = is_denied
    return rules


def _is_data(path: str) -> bool:
    """A file, or the FIFO that a password manager serves in its place. Not /dev/null."""
    with log.suppress(OSError):
        return stat.S_IFMT(os.lstat(path).st_mode) in (stat.S_IFREG, stat.S_IFIFO)
    return False


def _fold(path: str) -> str:
    """macOS takes a name in any case, and any Unicode form, for the same file."""
    return fold_name(path) if sys.platform == "darwin" else path


def _folded(table: dict[str, bool]) -> dict[str, bool]:
    return {_fold(path): is_denied for path, is_denied in table.items()}
