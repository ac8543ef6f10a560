"""Put a file of settings back if a confined command changed it, so that it cannot widen the next.

A later step finds the file by its name, so every folder and symlink on the way counts too.
"""

import os
import stat
from collections.abc import Mapping

from stella.config.loading import PolicyFile
from stella.core.report import Violation
from stella.core.signals import uninterrupted
from stella.fs.routes import RouteEntry, read_entry, restore_route
from stella.policy import PathPolicy, steps_to


class PolicyGuard:
    """Compares the policy file with how it was at `accept`, and reverts it to how it was loaded."""

    def __init__(self, paths: PathPolicy, policy: PolicyFile) -> None:
        self._name = policy.path.removeprefix(f"{paths.root}/")
        # Each comes after the folder that holds it.
        self._loaded = {
            path: entry._replace(content=policy.source) if stat.S_ISREG(entry.mode) else entry
            for path in steps_to(policy.path)
            if (entry := read_entry(path))
        }
        self.accept()

    def accept(self) -> None:
        """Take the changes so far as the user's own."""
        self._accepted = self._state()

    def revert(self) -> Violation | None:
        """Undo any change since `accept`, and give the violation that it was."""
        with uninterrupted():
            if self._state() == self._accepted:
                return None
            violation = _restore(self._loaded, f"the policy file {self._name}")
            self.accept()
        return violation

    def _state(self) -> list[tuple[int, bytes] | None]:
        return [_signature(read_entry(path)) for path in self._loaded]


class HookSettingsGuard:
    """Reverts another agent's settings to how they are now, which may be absent."""

    def __init__(self, paths: PathPolicy, file: str) -> None:
        self._name = file.removeprefix(f"{paths.root}/")
        self._route = {path: read_entry(path) for path in steps_to(file)}

    def revert(self) -> Violation | None:
        *folders, _ = self._route
        # A command is free to make the folders on the way.
        made = {x for x in folders if not self._route[x] and os.path.isdir(x)}
        route = {x: entry for x, entry in self._route.items() if x not in made or os.path.islink(x)}
        with uninterrupted():
            if all(_signature(read_entry(x)) == _signature(entry) for x, entry in route.items()):
                return None
            return _restore(route, self._name)


def _signature(entry: RouteEntry | None) -> tuple[int, bytes] | None:
    return entry and entry.signature()


def _restore(route: Mapping[str, RouteEntry | None], name: str) -> Violation:
    try:
        restore_route(route)
        result = "and was reverted"
    except OSError as error:
        result = f"and could not be reverted ({error.strerror}); restore it before any use"
    return Violation("control-files", f"{name} was changed during a confined call, {result}")
