"""Where a confined command may write, and which files there would let it escape later."""

import os
from typing import NamedTuple

from stella.fs.paths import ancestors, is_within, outermost
from stella.policy import PathPolicy


class Plan(NamedTuple):
    """All that a sandbox is built from. One that was prepared serves any equal plan."""

    writable: tuple[str, ...] = ()
    overlay: str | None = None
    # Under a writable folder: folders that must keep their names, and what must not change.
    pinned: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    deny_network: bool = True
    shares_stdio: bool = False
    shares_terminal: bool = False
    # Descriptors beyond stdio that the command keeps.
    inherited: tuple[int, ...] = ()
    # Rules follow a folder, not its name.
    inodes: tuple[int, ...] = ()


class Layout:
    """What is writable is read once, so that rewriting `.git` cannot widen the next sandbox."""

    def __init__(self, paths: PathPolicy) -> None:
        self.workspace, self._writable = str(paths.root), paths.writable_folders
        self.control_paths = paths.control_paths
        self._plans: dict[tuple[object, ...], Plan] = {}

    def plan(self, view: str, present: tuple[str, ...]) -> Plan:
        """Only what exists can be mounted: `present` says which of the protected paths do."""
        if view == "read-only":
            return Plan()
        roots = {}
        for path in self._writable if view == "workspace" else (self.workspace,):
            try:
                roots[path] = os.lstat(path).st_ino
            except OSError:
                continue
        key = (view, present, *roots.items())
        if key not in self._plans:
            self._plans[key] = _plan(view, roots, present)
        return self._plans[key]


def _plan(view: str, roots: dict[str, int], present: tuple[str, ...]) -> Plan:
    # A mount inside another would make renames between the two fail.
    writable = outermost(roots)
    frozen = tuple(path for path in present if any(is_within(path, root) for root in writable))
    # A mount protects a file but not its name: its folder could be moved aside and made anew.
    pinned = {
        folder
        for path in frozen
        for folder in ancestors(path)
        if any(folder != root and is_within(folder, root) for root in writable)
    }
    overlay, writable = (writable[0], ()) if view == "overlay" and writable else (None, writable)
    return Plan(writable, overlay, tuple(sorted(pinned)), frozen, inodes=tuple(roots.values()))
