"""Put the `--policy` file back if a confined command changed it, so that it cannot widen the next.

A later step finds the file by its name, so every folder and symlink on the way counts too.
"""

import stat

from stella.config.loading import PolicyFile
from stella.core.report import Violation
from stella.core.signals import uninterrupted
from stella.fs.routes import read_entry, restore_route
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
            try:
                restore_route(self._loaded)
                result = "and was reverted"
            except OSError as error:
                result = f"and could not be reverted ({error.strerror}); restore it before any use"
            self.accept()
        what = f"the policy file {self._name} was changed during a confined call"
        return Violation("control-files", f"{what}, {result}")

    def _state(self) -> list[tuple[int, bytes] | None]:
        return [entry and entry.signature() for entry in map(read_entry, self._loaded)]
