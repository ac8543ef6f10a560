"""What a sandbox is built from. `PathPolicy` chooses the paths, and this arranges their mounts."""

import os
import stat
from functools import lru_cache
from typing import NamedTuple

from stella.core import log
from stella.core.errors import SandboxError
from stella.fs.paths import ancestors, is_within
from stella.policy import NetworkPolicy
from stella.sandbox.command import View


class MountPlan(NamedTuple):
    """Where a confined command may write. The rest of the file system is read-only."""

    writable: tuple[str, ...] = ()
    # Writable through an overlayfs, whose changes are discarded.
    overlay: str | None = None
    # Below a writable folder: folders that cannot be renamed, and paths that cannot be changed.
    no_rename: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    # Mounts and Landlock rules attach to inodes, so a folder that was replaced needs a new plan.
    inodes: tuple[int, ...] = ()


class LayerPlan(NamedTuple):
    """The folders that a command writes through an overlayfs, whose changes are discarded."""

    # Each overlay's lower folder, with the folders at or below it that are shown from it.
    overlays: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The folder in which the changes are kept meanwhile, or None for memory.
    store: str | None = None
    inodes: tuple[int, ...] = ()
    # Paths below those that stay the host's own, and read-only. A socket or a FIFO that is seen
    # through an overlay has nobody at its other end.
    host_files: tuple[str, ...] = ()

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(folder for _, shown in self.overlays for folder in shown)


class ReadPlan(NamedTuple):
    """What a confined command may not read, in the form that its backend enforces."""

    # In order of path: each that is denied (True), and each exception below one (False).
    rules: tuple[tuple[str, bool], ...] = ()
    # For mounts: the folder that has a placeholder at each denied path.
    placeholders: str | None = None
    # For Landlock, which can only grant: all that may be read.
    readable: tuple[str, ...] | None = None
    # It differs once one of those paths may have become another inode.
    version: int = 0

    def denies(self, path: str) -> bool:
        return next((x for rule, x in reversed(self.rules) if is_within(path, rule)), False)


class LaunchPlan(NamedTuple):
    """All that is fixed before the command is known. A prewarmed sandbox serves any equal plan."""

    mounts: MountPlan = MountPlan()
    # LISTED, ALLOW, or DENY where that needs a sandbox in which the command cannot listen.
    network: NetworkPolicy = NetworkPolicy.LISTED
    # Whether some hosts are allowed. The plan need not say which: Python decides each connect.
    has_relay: bool = False
    # The Unix sockets that are allowed, each with its inode.
    sockets: tuple[tuple[str, int], ...] = ()
    shares_stdio: bool = False
    shares_terminal: bool = False
    # Descriptors beyond stdio that the command inherits.
    pass_fds: tuple[int, ...] = ()
    # An unconfined command has no temporary folder, and its background processes may outlive it.
    is_confined: bool = True
    reads: ReadPlan = ReadPlan()
    layers: LayerPlan = LayerPlan()
    # A temporary folder that outlives the command. If this is empty, the command gets a new one.
    temp: str = ""

    @property
    def reaches_hosts(self) -> bool:
        """Whether the command may download something."""
        return self.has_relay or self.network is NetworkPolicy.ALLOW


def plan_launch(view: View, folders: tuple[str, ...], protected: tuple[str, ...]) -> LaunchPlan:
    """A plan that denies the network. The `protected` paths must exist, to be mounted."""
    inodes = {}
    for path in folders:
        try:
            inodes[path] = os.lstat(path).st_ino
        except FileNotFoundError:
            # A writable folder need not exist.
            continue
        except OSError as error:
            log.ignored(error)
    return _plan(view, tuple(inodes), tuple(inodes.values()), protected)


def plan_sockets(paths: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    """A Landlock rule holds for a socket's file, so each must exist before the command starts."""
    found = []
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError as error:
            why = f"{error.strerror}; start its server first"
        else:
            if stat.S_ISSOCK(status.st_mode):
                found.append((path, status.st_ino))
                continue
            why = "it is not a Unix socket; name the socket itself"
        raise SandboxError(f"cannot allow the socket {path}: {why}")
    return tuple(found)


@lru_cache(maxsize=32)
def _plan(
    view: View, roots: tuple[str, ...], inodes: tuple[int, ...], protected: tuple[str, ...]
) -> LaunchPlan:
    read_only = tuple(path for path in protected if any(is_within(path, root) for root in roots))
    # A mount protects a file but not its path: its folder could be renamed and created again.
    no_rename = {
        folder
        for path in read_only
        for folder in ancestors(path)
        if any(folder != root and is_within(folder, root) for root in roots)
    }
    overlay, writable = (roots[0], ()) if view == "overlay" and roots else (None, roots)
    return LaunchPlan(MountPlan(writable, overlay, tuple(sorted(no_rename)), read_only, inodes))
