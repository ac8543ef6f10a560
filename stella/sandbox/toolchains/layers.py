"""Which folders get a throwaway layer.

native/launch/layers.c mounts them. Whether overlayfs takes a folder depends on the kernel, on the
file system and on what is mounted below it, so a launch just tries, and is repeated without a
layer that was refused.
"""

import errno
import os
import re
import stat
import threading
import time
from collections.abc import Sequence, Set
from functools import lru_cache

from stella.core import log
from stella.fs.paths import find_upward, is_within, outermost
from stella.policy import NetworkPolicy
from stella.sandbox.command import Command
from stella.sandbox.plan import LaunchPlan, LayerPlan, ReadPlan
from stella.sandbox.process.native import ATTACH_STEP, LAYER_STEP, SetupError
from stella.sandbox.toolchains.caches import SYSTEM_TEMP, Caches

# /tmp is often in memory, and a build cache can take gigabytes.
_DISK_TEMP = "/var/tmp"
# Layers on disk cost twice as much as in memory, and back-to-back launches cannot hide that. They
# are back to back after this many in a row, each this soon after the one before.
_LOOP_LAUNCHES, _LOOP_S = 3, 0.015
# Before it, a tmpfs has no user xattrs, without which a layer cannot replace a folder.
_TMPFS_XATTR_KERNEL = (6, 6)
_MAX_HOST_FILES = 100


class _Tried(threading.local):
    """The layers in this thread's latest plan."""

    layers = LayerPlan()

    @property
    def paths(self) -> Set[str]:
        return {*self.layers.folders, *(lower for lower, _ in self.layers.overlays)}


class Layers:
    """Adds the layers to the plans of one workspace. Several threads may use it at once."""

    def __init__(self, workspace: str, writable: tuple[str, ...], caches: Caches) -> None:
        self._caches = caches
        # Git looks for its repository on one file system only, and a layer is another.
        top = find_upward(workspace, ".git", skip_home=True) or workspace
        is_below_layer = any(is_within(top, each) for each in (SYSTEM_TEMP, *caches.folders))
        self._checkout = top if is_below_layer else workspace
        store = os.environ.get("TMPDIR") or _DISK_TEMP
        store = os.path.realpath(store if os.access(store, os.W_OK) else SYSTEM_TEMP)
        # There a command could change it, and the ledger would record it.
        self._store = None if any(is_within(store, each) for each in writable) else store
        release = tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdigit())
        self._loops_use_memory = release >= _TMPFS_XATTR_KERNEL
        self._refused: frozenset[str] = frozenset()
        self._last_launch, self._streak = 0.0, 0
        self._tried = _Tried()

    def add_to(self, plan: LaunchPlan, command: Command) -> LaunchPlan:
        now = time.monotonic()
        self._streak = self._streak + 1 if now - self._last_launch < _LOOP_S else 0
        self._last_launch = now
        is_loop = self._streak >= _LOOP_LAUNCHES and self._loops_use_memory
        layers = _plan(
            (*plan.mounts.writable, self._checkout),
            self._caches.home,
            self._caches.owned(),
            self._refused,
            plan.reads,
            None if is_loop else self._store,
        )
        self._tried.layers = layers
        if not layers.overlays:
            return plan
        host = [self._checkout, *(path for path, _ in plan.sockets)]
        if command.network is NetworkPolicy.ALLOW:
            host += _bound_sockets()
        if command.passthrough:
            host += _named_fifos(command)
        if host := [path for path in host if _is_covered(path, layers, plan.mounts.writable)]:
            layers = layers._replace(host_files=tuple(dict.fromkeys(host))[:_MAX_HOST_FILES])
        return plan._replace(layers=layers)

    def latest_folders(self) -> tuple[str, ...]:
        """Those that had a layer in this thread's latest launch."""
        return self._tried.layers.folders

    def drop_cause_of(self, error: SetupError) -> bool:
        """If a layer may have caused this failure, do without it from now on, and return True."""
        everything = {SYSTEM_TEMP, *self._caches.folders}
        if error.step == LAYER_STEP:
            # With these the kernel has no overlayfs, or none for a user namespace.
            is_general = error.errno in (errno.ENODEV, errno.EPERM)
            causes = (
                {error.path} if error.path in self._tried.paths and not is_general else everything
            )
        elif error.step == ATTACH_STEP:
            # An overlay cannot enter some folders, such as one that folds case.
            causes = {each for each in everything if is_within(error.path, each)}
        else:
            return False
        log.debug("doing without a throwaway layer: %s", error.reason)
        self._refused |= causes
        # Another thread may have dropped it first, so this goes by what the failed launch had.
        return not causes.isdisjoint(self._tried.paths)


@lru_cache(maxsize=32)
def _plan(
    exempt: tuple[str, ...],
    home: str | None,
    caches: tuple[tuple[str, int], ...],
    refused: frozenset[str],
    reads: ReadPlan,
    store: str | None,
) -> LayerPlan:
    def needs_layer(folder: str) -> bool:
        is_exempt = any(is_within(folder, each) for each in exempt)
        return not (is_exempt or folder in refused or reads.denies(folder))

    overlays: dict[str, list[str]] = {}
    if needs_layer(SYSTEM_TEMP):
        overlays[SYSTEM_TEMP] = [SYSTEM_TEMP]
    for folder in outermost(x for x, _ in caches if needs_layer(x) and x != SYSTEM_TEMP):
        shared = home if home and is_within(folder, home) and home not in refused else None
        # The layer over /tmp shows nothing else, so that all that is in it is named.
        overlays.setdefault(shared if shared and shared != SYSTEM_TEMP else folder, []).append(
            folder
        )
    inodes = tuple(inode for _, inode in caches)
    return LayerPlan(tuple((x, tuple(shown)) for x, shown in overlays.items()), store, inodes)


def _is_covered(path: str, layers: LayerPlan, writable: Sequence[str]) -> bool:
    """Whether a path would be seen through a layer."""
    return not any(is_within(path, each) for each in writable) and any(
        is_within(path, each) for each in layers.folders
    )


def _bound_sockets() -> list[str]:
    """The Unix sockets in Stella's network that have a file, such as ssh-agent's."""
    with log.suppress(OSError), open("/proc/net/unix", "rb") as file:
        names = {os.fsdecode(x) for x in re.findall(rb"(?m) (/.*)$", file.read())}
        return sorted(os.path.realpath(x) for x in names if _has_type(x, stat.S_IFSOCK))
    return []


def _named_fifos(command: Command) -> list[str]:
    paths = (os.path.join(command.cwd, x.rpartition("=")[2]) for x in command.argv if "/" in x)
    return [os.path.realpath(each) for each in paths if _has_type(each, stat.S_IFIFO)]


def _has_type(path: str, kind: int) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) == kind
    except (OSError, ValueError):
        return False
