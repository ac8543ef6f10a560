"""What a sandbox is built from. `PathPolicy` chooses the paths, and this arranges their mounts."""

import os
from typing import NamedTuple

from stella.fs.paths import ancestors, is_within, outermost
from stella.policy import NetworkPolicy, PathPolicy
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


class LaunchPlan(NamedTuple):
    """All that is fixed before the command is known. A prewarmed sandbox serves any equal plan."""

    mounts: MountPlan = MountPlan()
    # Never DENY_IF_POSSIBLE: once a launch is admitted, that needs the same sandbox as DENY.
    network: NetworkPolicy = NetworkPolicy.DENY
    shares_stdio: bool = False
    shares_terminal: bool = False
    # Descriptors beyond stdio that the command inherits.
    pass_fds: tuple[int, ...] = ()


class Planner:
    """Makes the plans for one workspace, and caches them."""

    def __init__(self, paths: PathPolicy) -> None:
        self._roots: dict[View, tuple[str, ...]] = {
            # A mount inside another would make renames between the two fail.
            "workspace": outermost(paths.writable_folders),
            "overlay": (str(paths.root),),
            "read-only": (),
        }
        self._plans: dict[tuple[object, ...], LaunchPlan] = {}

    def plan(self, view: View, protected: tuple[str, ...]) -> LaunchPlan:
        """A plan that denies the network. The `protected` paths must exist, to be mounted."""
        inodes = {}
        for path in self._roots[view]:
            try:
                inodes[path] = os.lstat(path).st_ino
            except OSError:
                # A writable folder need not exist.
                continue
        key = (view, protected, *inodes.items())
        if (plan := self._plans.get(key)) is None:
            plan = self._plans[key] = LaunchPlan(_mount_plan(view, inodes, protected))
        return plan


def _mount_plan(view: View, inodes: dict[str, int], protected: tuple[str, ...]) -> MountPlan:
    roots = tuple(inodes)
    read_only = tuple(path for path in protected if any(is_within(path, root) for root in roots))
    # A mount protects a file but not its path: its folder could be renamed and created again.
    no_rename = {
        folder
        for path in read_only
        for folder in ancestors(path)
        if any(folder != root and is_within(folder, root) for root in roots)
    }
    overlay, writable = (roots[0], ()) if view == "overlay" and roots else (None, roots)
    return MountPlan(writable, overlay, tuple(sorted(no_rename)), read_only, tuple(inodes.values()))
