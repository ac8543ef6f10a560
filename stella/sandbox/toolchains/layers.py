"""Which folders get a throwaway layer, and what a command left in the one over /tmp.

native/launch/layers.c mounts them. Whether overlayfs takes a folder depends on the kernel, on the
file system and on what is mounted below it, so a launch just tries, and is repeated without a
layer that was refused.
"""

import errno
import os
import re
import shlex
import stat
import threading
import time
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from itertools import islice

from stella.core import log
from stella.core.text import one_line
from stella.fs.paths import ancestors, find_upward, is_within, outermost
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
_LEFTOVERS_SHOWN, _LEFTOVERS_COUNTED = 5, 10_000
# What toolchains leave for themselves.
_NO_OUTPUT = r"hsperfdata_.*|node-compile-cache|v8-compile-cache-.*|\.(java|attach)_pid\d+|.*\.lock"


class _Tried(threading.local):
    """The folders of the layers in this thread's latest plan."""

    paths: Set[str] = frozenset()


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
        self._tried.paths = {*layers.folders, *(lower for lower, _ in layers.overlays)}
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
        # Only /tmp's own layer is searched for leftovers.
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


def leftovers_notice(upper_fd: int, plan: LaunchPlan, caches: Caches) -> str | None:
    """Name the files in the upper directory of the first layer, if that is /tmp's."""
    if plan.layers.overlays[0][0] != SYSTEM_TEMP:
        return None
    in_temp = (f"{SYSTEM_TEMP}/{name}" for name in _files_below(upper_fd))
    # A home folder may be in /tmp.
    own = [each for each in caches.folders if each != SYSTEM_TEMP]
    own.append(f"{caches.home}/.config/go/telemetry")
    outputs = (path for path in in_temp if not any(is_within(path, each) for each in own))
    if not (found := list(islice(outputs, _LEFTOVERS_COUNTED))):
        return None
    names = ", ".join(one_line(path, 120) for path in found[:_LEFTOVERS_SHOWN])
    if rest := len(found[_LEFTOVERS_SHOWN:]):
        names += f" and {'at least ' * (len(found) == _LEFTOVERS_COUNTED)}{rest:,} more"
    remedy = "write it to the workspace"
    if plan.shares_stdio:
        folder = os.path.commonpath(map(os.path.dirname, found))
        folder = next(each for each in (folder, *ancestors(folder)) if os.path.isdir(each))
        remedy += f", or add --writable {shlex.quote(one_line(folder, 200))}"
    elif plan.temp:
        remedy += ", or to $TMPDIR, which lasts for the session"
    return f"what was left in {SYSTEM_TEMP} is thrown away: {names}; to keep a file, {remedy}"


def _files_below(top_fd: int) -> Iterator[str]:
    """By relative path. A folder that cannot be listed stands for its files."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        try:
            with os.scandir(f"/proc/self/fd/{top_fd}/{folder}") as listing:
                entries = sorted(listing, key=lambda each: each.name)
        except OSError:
            yield folder
            continue
        for entry in entries:
            if not folder and re.fullmatch(_NO_OUTPUT, entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{folder}{entry.name}/")
            elif entry.is_symlink() or entry.is_file():
                yield folder + entry.name
