"""Ask Linux which paths may have changed. Events only nominate a path; its bytes decide."""

import ctypes
import errno
import os
import select
import struct
import sys

from stella.config.locations import STATE_FOLDER, STORE_FILE

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _QUEUE_OVERFLOW, _WATCH_ENDED = 0x2000, 0x4000, 0x8000
_ONLY_FOLDER, _DONT_FOLLOW, _SKIP_UNLINKED = 0x1000000, 0x2000000, 0x4000000
_REPLACED = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
# A write through a mapping raises no event, but closing the mapping does.
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | _REPLACED | _ONLY_FOLDER | _DONT_FOLLOW | _SKIP_UNLINKED
_EVENT = struct.Struct("=iIII")
_READ_BYTES = 64 << 10
# Stella itself writes this between any two commands. The kernel pads a name to a multiple of 16.
_JOURNAL = f"{STORE_FILE}-wal".encode().ljust(16, b"\0")


class Inotify:
    """Where there is no inotify, or it runs out of watches, every answer is "look everywhere"."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._nominated: dict[str, bool] = {}
        self._is_whole = True
        self._journal_event = b""
        self._poller = select.poll()
        self._descriptor = -1
        if sys.platform == "linux":
            self._library = ctypes.CDLL(None, use_errno=True)
            self._descriptor = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor >= 0:
            self._poller.register(self._descriptor, select.POLLIN)

    def watch(self, absolute: str, path: str) -> None:
        """Call this before listing the folder, so that no change falls between the two."""
        if sys.platform == "linux" and self._descriptor >= 0:
            watch = self._library.inotify_add_watch(self._descriptor, os.fsencode(absolute), _MASK)
            if watch >= 0:
                # A folder that was renamed keeps its number.
                self._folders[watch] = path and f"{path}/"
                if path == STATE_FOLDER:
                    self._journal_event = _EVENT.pack(watch, _MODIFY, 0, len(_JOURNAL)) + _JOURNAL
            elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                # The watches are the user's, and editors need them too.
                self.close()

    def has_news(self) -> bool:
        """Whether `nominations` would be anything but empty."""
        if self._descriptor < 0:
            return True
        if self._poller.poll(0):
            events = os.read(self._descriptor, _READ_BYTES)
            if events != self._journal_event:
                self._take_in(self._with_the_rest(events))
        return bool(self._nominated) or not self._is_whole

    def nominations(self) -> dict[str, bool] | None:
        """Each path since the last call, with whether it was replaced. None if some were lost."""
        if not self.has_news():
            return {}
        nominated = self._nominated if self._is_whole and self._descriptor >= 0 else None
        self._nominated, self._is_whole = {}, True
        return nominated

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _take_in(self, events: bytes) -> None:
        end = 0
        while end < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            name, folder = events[end - length : end].rstrip(b"\0"), self._folders.get(watch)
            if mask & (_QUEUE_OVERFLOW | _UNMOUNT):
                self._is_whole = False
            elif mask & _WATCH_ENDED:
                self._is_whole &= self._folders.pop(watch, None) != ""
            elif name and folder is not None:
                path = folder + os.fsdecode(name)
                self._nominated[path] = self._nominated.get(path, False) or bool(mask & _REPLACED)

    def _with_the_rest(self, events: bytes) -> bytes:
        """Up to a short read, since a busy writer could keep the queue from ever being empty."""
        pieces = [events]
        while len(pieces[-1]) > _READ_BYTES // 2 and self._poller.poll(0):
            pieces.append(os.read(self._descriptor, _READ_BYTES))
        return b"".join(pieces)
