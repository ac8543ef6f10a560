"""Notice when a confined call changed a file that decides what runs outside the sandbox."""

import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from stella.core.confinement import Violation
from stella.core.errors import StellaError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.sandbox.layout import Layout, exists

# A file changed longer ago than the coarsest file system clock cannot change again unnoticed.
_SETTLED_NS = 2_000_000_000


class State(NamedTuple):
    mode: int
    # Past the limit, or unreadable, a file is known by its times instead.
    content: bytes | tuple[int, ...]


Snapshot = dict[str, State]


class ControlFiles:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._settled: dict[str, tuple[tuple[int, ...], State]] = {}

    def snapshot(self) -> Snapshot:
        return {path: state for path in self._paths() if (state := self._state(path))}

    def violations(self, before: Snapshot) -> tuple[Violation, ...]:
        after = self.snapshot()
        if after == before:
            return ()
        found = []
        for path in sorted({*before, *after}):
            old, new = before.get(path), after.get(path)
            if old != new and not self._is_gated(path, old, new):
                verb = "created" if old is None else "removed" if new is None else "changed"
                name = path.removeprefix(f"{self._layout.workspace}/")
                found.append(
                    Violation("control-files", f"{name} was {verb} during a confined call")
                )
        return tuple(found)

    def _paths(self) -> Iterator[str]:
        layout = self._layout
        yield from filter(exists, layout.control_files)
        for folder in layout.hook_folders:
            yield from (f"{folder}/{name}" for name in _names(folder) if name[-7:] != ".sample")
        for folder in layout.tool_folders:
            yield from (f"{folder}/{name}" for name in _names(folder) if name[-5:] == ".toml")
        yield from (f"{layout.trust_folder}/{name}" for name in _names(layout.trust_folder))

    def _state(self, path: str) -> State | None:
        try:
            status = os.stat(path)
        except OSError:
            return State(0, b"") if exists(path) else None
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        known = self._settled.get(path)
        if known and known[0] == stamp:
            return known[1]
        state = State(status.st_mode, _content(path, status, stamp))
        if time.time_ns() - status.st_ctime_ns > _SETTLED_NS:
            self._settled[path] = (stamp, state)
        return state

    def _is_gated(self, path: str, *states: State | None) -> bool:
        """A foundry tool's manifest grants nothing by being there, and Stella writes them too."""
        return os.path.dirname(path) in self._layout.tool_folders and all(
            state is None or _has_foundry_table(path, state) for state in states
        )


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder) if exists(folder) else []
    except OSError:
        return []


def _content(path: str, status: os.stat_result, stamp: tuple[int, ...]) -> bytes | tuple[int, ...]:
    if not stat.S_ISREG(status.st_mode):
        return b""
    if status.st_size > MAX_SETTINGS_BYTES:
        return stamp
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, status.st_size + 1)
        finally:
            os.close(fd)
    except OSError:
        return stamp


def _has_foundry_table(path: str, state: State) -> bool:
    from pathlib import Path

    from stella.core.tomlfile import parse_toml

    try:
        return isinstance(state.content, bytes) and isinstance(
            parse_toml(state.content, Path(path)).get("foundry"), dict
        )
    except StellaError:
        return False
