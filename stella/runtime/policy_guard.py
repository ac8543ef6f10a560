"""Put the `--policy` file back if a confined command changed it, so that it cannot widen the next.

A later step finds the file by its name, so every folder and symlink on the way counts too. Stella
restores them from outside the sandbox, and so follows no link that the command may have left.
"""

import os
import stat
from contextlib import ExitStack
from typing import NamedTuple

from stella.config.loading import PolicyFile
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.core.report import Violation
from stella.core.signals import uninterrupted
from stella.fs.files import AtomicReplace, lstat_at, open_parent, read_regular
from stella.policy import PathPolicy


class _Snapshot(NamedTuple):
    """What is at one path: a folder, a symlink and its target, or a file and its bytes."""

    mode: int
    content: bytes = b""

    def signature(self) -> "_Snapshot":
        """The part that must not change. A command is free to `chmod` a folder."""
        return self if stat.S_ISREG(self.mode) else self._replace(mode=stat.S_IFMT(self.mode))


class PolicyGuard:
    """Compares the policy file with how it was at `accept`, and reverts it to how it was loaded."""

    def __init__(self, paths: PathPolicy, policy: PolicyFile) -> None:
        self._name = policy.path.removeprefix(f"{paths.root}/")
        # Each comes after the folder that holds it.
        self._loaded = {
            path: entry._replace(content=policy.source) if stat.S_ISREG(entry.mode) else entry
            for path in paths.steps_to(policy.path)
            if (entry := _read(path))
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
                self._restore()
                result = "and was reverted"
            except OSError as error:
                result = f"and could not be reverted ({error.strerror}); restore it before any use"
            self.accept()
        what = f"the policy file {self._name} was changed during a confined call"
        return Violation("control-files", f"{what}, {result}")

    def _state(self) -> list[_Snapshot | None]:
        return [entry and entry.signature() for entry in map(_read, self._loaded)]

    def _restore(self) -> None:
        with ExitStack() as modes:
            for path, loaded in self._loaded.items():
                now = _read(path)
                if now is None or now.signature() != loaded.signature():
                    self._unlock(os.path.dirname(path), os.W_OK | os.X_OK, modes)
                    _put_back(path, loaded)
                if stat.S_ISDIR(loaded.mode):
                    self._unlock(path, os.X_OK, modes)

    def _unlock(self, folder: str, access: int, modes: ExitStack) -> None:
        """Get that access to a folder, which has the mode that it was loaded with afterwards."""
        if folder in self._loaded and not os.access(folder, access):
            _chmod(folder, stat.S_IRWXU)
            modes.callback(_chmod, folder, self._loaded[folder].mode)


def _read(path: str) -> _Snapshot | None:
    """None if nothing can be read there."""
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return _Snapshot(mode, os.readlink(os.fsencode(path)))
        if stat.S_ISREG(mode):
            return _Snapshot(mode, read_regular(path, MAX_SETTINGS_BYTES, follow=False))
        return _Snapshot(mode)
    return None


def _put_back(path: str, entry: _Snapshot) -> None:
    with open_parent("/", path[1:]) as (folder, name):
        suffix = os.urandom(8).hex()
        if (now := lstat_at(folder, name)) and stat.S_ISDIR(now.st_mode):
            # It may hold the user's files, so it is moved aside and not removed.
            os.rename(name, f"{name[:50]}.{suffix}", src_dir_fd=folder, dst_dir_fd=folder)
        elif now and stat.S_ISDIR(entry.mode):
            os.unlink(name, dir_fd=folder)
        if stat.S_ISDIR(entry.mode):
            os.mkdir(name, stat.S_IMODE(entry.mode), dir_fd=folder)
            return
        # Replaced, not written: the command may have left a hard link to another file.
        with AtomicReplace(name, f".stella-{suffix}.tmp", folder) as replacement:
            if stat.S_ISLNK(entry.mode):
                replacement.symlink(entry.content)
            else:
                replacement.write([entry.content], mode=entry.mode)
            replacement.commit()


def _chmod(path: str, mode: int) -> None:
    with open_parent("/", path[1:]) as (folder, name):
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)
