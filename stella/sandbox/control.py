"""Notice when a confined call changed a file that decides what runs outside the sandbox."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.core.report import Violation
from stella.fs.paths import lexists
from stella.policy import ControlPaths
from stella.sandbox.layout import Layout
from stella.sandbox.stamps import can_change_unstamped, sameness_test, stamp_of

# A file changed longer ago than its clock's tick cannot change again unnoticed. Times with no
# fraction come from a file system that counts in seconds, or in twos.
_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_000_000_000


class State(NamedTuple):
    mode: int
    # Past the limit, or unreadable, a file is known by its times instead.
    content: bytes | tuple[int, ...]


class Snapshot(NamedTuple):
    paths: ControlPaths
    states: dict[str, State]
    # Of the protected paths, those that exist.
    protected: tuple[str, ...]
    # A short look at it all again. None if a file was changed too recently for that to tell.
    is_current: Callable[[], bool] | None

    def again(self) -> "Snapshot":
        return self if self.is_current and self.is_current() else _look(self.paths)

    def violations(self) -> tuple[Violation, ...]:
        """What has changed since."""
        after = self.again()
        if after is self:
            return ()
        found = []
        for path in sorted({*self.states, *after.states}):
            old, new = self.states.get(path), after.states.get(path)
            if old != new and not self._is_gated(path, old, new):
                verb = "created" if old is None else "removed" if new is None else "changed"
                name = path.removeprefix(f"{self.paths.workspace}/")
                found.append(
                    Violation("control-files", f"{name} was {verb} during a confined call")
                )
        return tuple(found)

    def _is_gated(self, path: str, *states: State | None) -> bool:
        """A foundry tool's manifest grants nothing by being there, and Stella writes them too."""
        return os.path.dirname(path) in self.paths.tool_folders and all(
            state is None or _has_foundry_table(path, state) for state in states
        )


class ControlFiles:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._last: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        """Some control files name others, so after any change they are all looked for anew."""
        last = self._last
        now = last.again() if last else None
        if not (last and now and (now is last or now.states == last.states)):
            now = _look(self._layout.control_paths())
        self._last = now
        return now


def _look(paths: ControlPaths) -> Snapshot:
    began = time.time_ns()
    folders = (*paths.hook_folders, *paths.tool_folders, paths.trust_folder)
    # Folders first: an entry that comes after its folder's stamp spoils that stamp.
    seen = {path: _status(path) for path in (*paths.protected, *folders)}
    states = {}
    for path in _files(paths):
        seen[path] = status = _status(path)
        if status:
            states[path] = State(status.st_mode, _content(path, status))
    found = {path: status for path, status in seen.items() if status}
    protected = tuple(path for path in paths.protected if path in found)
    if not all(_is_settled(status, began) for status in found.values()):
        return Snapshot(paths, states, protected, None)
    # What is missing from a folder is covered by that folder's stamp, or by its absence.
    missing = [p for p in seen if p not in found and p.rpartition("/")[0] not in seen]
    stamps_match = sameness_test(found, missing)
    unsure = [path for path in states if states[path].content and can_change_unstamped(path)]

    def all_match() -> bool:
        return stamps_match() and all(_content(p, found[p]) == states[p].content for p in unsure)

    return Snapshot(paths, states, protected, all_match if unsure else stamps_match)


def _files(paths: ControlPaths) -> Iterator[str]:
    yield from paths.files
    for folder in paths.hook_folders:
        yield from (f"{folder}/{name}" for name in _names(folder) if name[-7:] != ".sample")
    for folder in paths.tool_folders:
        yield from (f"{folder}/{name}" for name in _names(folder) if name[-5:] == ".toml")
    yield from (f"{paths.trust_folder}/{name}" for name in _names(paths.trust_folder))


def _is_settled(status: os.stat_result, now_ns: int) -> bool:
    changed = status.st_ctime_ns
    return now_ns - changed > (_TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS)


def _status(path: str) -> os.stat_result | None:
    """Of what a link points to, or of the link itself if that is nothing."""
    for look in (os.stat, os.lstat) if lexists(path) else ():
        with suppress(OSError):
            return look(path)
    return None


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder) if lexists(folder) else []
    except OSError:
        return []


def _content(path: str, status: os.stat_result) -> bytes | tuple[int, ...]:
    if not stat.S_ISREG(status.st_mode):
        return b""
    if status.st_size > MAX_SETTINGS_BYTES:
        return stamp_of(status)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, status.st_size + 1)
        finally:
            os.close(fd)
    except OSError:
        return stamp_of(status)


def _has_foundry_table(path: str, state: State) -> bool:
    from pathlib import Path

    from stella.config.toml import parse_toml

    try:
        return isinstance(state.content, bytes) and isinstance(
            parse_toml(state.content, Path(path)).get("foundry"), dict
        )
    except StellaError:
        return False
