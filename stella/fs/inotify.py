"""Dirty paths from inotify. An event only marks a path dirty; its digest says if it changed."""

import errno
import os
import select
import struct
import sys
from typing import TypeAlias

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE = 0x2, 0x4, 0x8
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200
IN_UNMOUNT, IN_Q_OVERFLOW, IN_IGNORED = 0x2000, 0x4000, 0x8000
IN_ONLYDIR, IN_DONT_FOLLOW, IN_EXCL_UNLINK = 0x1000000, 0x2000000, 0x4000000
_REPLACED = IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
# A write through mmap raises no event, but closing the mapping raises IN_CLOSE_WRITE.
_CHANGED = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE
_FLAGS = IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK
# struct inotify_event: wd, mask, cookie and len, which the name follows.
_EVENT = struct.Struct("=iIII")
_READ_BYTES = 64 << 10
# The kernel pads a name, with its NUL, to a multiple of this.
_NAME_ALIGNMENT = 16

# Each dirty path, with whether it was replaced: if so, a folder there may be a different one.
DirtyPaths: TypeAlias = dict[str, bool]


class Inotify:
    """Watches some folders. Unless it is running, it says that anything may have changed."""

    def __init__(self, *, names_only: bool = False, own_file: str = "") -> None:
        """With `names_only`, writes are not reported. A lone write to `own_file` never is."""
        self._mask = _FLAGS | _REPLACED | (0 if names_only else _CHANGED)
        self._own_folder, _, self._own_name = own_file.rpartition("/")
        self._fd = -1
        self._is_started = False
        self._why_off = "inotify is not started: it needs Linux, and a session or a large tree"
        self._why_lost: str | None = None
        self._folders: dict[int, str] = {}
        self._dirty: DirtyPaths = {}
        self._own_event = b""
        self._poller = select.poll()

    def start(self) -> None:
        """Start inotify, if the system has it. Only the first call has any effect."""
        if sys.platform == "linux" and not self._is_started:
            # Imported here, since `stella exec` in a small tree never needs it.
            import ctypes

            self._is_started, self._errno = True, ctypes.get_errno
            self._libc = ctypes.CDLL(None, use_errno=True)
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._fd >= 0:
                self._poller.register(self._fd, select.POLLIN)
            else:
                self._why_off = f"inotify is not available ({os.strerror(self._errno())})"

    def watch(self, absolute: str, path: str) -> None:
        """Call this before listing the folder, so that no change falls between the two."""
        if sys.platform == "linux" and self._fd >= 0:
            wd = self._libc.inotify_add_watch(self._fd, os.fsencode(absolute), self._mask)
            if wd >= 0:
                # A folder that was renamed keeps its wd.
                self._folders[wd] = path and f"{path}/"
                if self._own_name and path == self._own_folder:
                    name = os.fsencode(self._own_name)
                    name += bytes(_NAME_ALIGNMENT - len(name) % _NAME_ALIGNMENT)
                    self._own_event = _EVENT.pack(wd, IN_MODIFY, 0, len(name)) + name
            elif (number := self._errno()) not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                self._why_off = f"inotify's watches are exhausted ({os.strerror(number)})"
                # Give them all back: the limit is per user, and editors need watches too.
                self.close()

    def has_events(self) -> bool:
        """Whether anything may have changed since the last `drain`."""
        if self._fd < 0:
            return True
        if self._poller.poll(0) and (events := os.read(self._fd, _READ_BYTES)) != self._own_event:
            self._apply(events)
            # Only up to a short read, since a busy writer could keep the queue from emptying.
            while len(events) > _READ_BYTES // 2 and self._poller.poll(0):
                self._apply(events := os.read(self._fd, _READ_BYTES))
        return bool(self._dirty or self._why_lost)

    def drain(self) -> tuple[DirtyPaths, str | None]:
        """The dirty paths since the last call and, if they may be incomplete, why."""
        self.has_events()
        drained = self._dirty, self._why_lost if self._fd >= 0 else self._why_off
        self._dirty, self._why_lost = {}, None
        return drained

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def _apply(self, events: bytes) -> None:
        end = 0
        while end < len(events):
            wd, mask, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            name, folder = events[end - length : end].rstrip(b"\0"), self._folders.get(wd)
            if mask & IN_Q_OVERFLOW:
                self._why_lost = "inotify's queue overflowed"
            elif mask & IN_UNMOUNT or (mask & IN_IGNORED and folder == ""):
                self._why_lost = "a folder was unmounted, or the workspace was removed"
            if mask & IN_IGNORED:
                self._folders.pop(wd, None)
            elif name and folder is not None:
                path = folder + os.fsdecode(name)
                self._dirty[path] = self._dirty.get(path, False) or bool(mask & _REPLACED)
