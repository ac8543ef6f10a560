"""Ask Linux which paths may have changed. Events only nominate a path; its bytes decide."""

import ctypes
import errno
import os
import struct
import sys

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _QUEUE_OVERFLOW, _WATCH_ENDED = 0x2000, 0x4000, 0x8000
_ONLY_FOLDER, _DONT_FOLLOW, _SKIP_UNLINKED = 0x1000000, 0x2000000, 0x4000000
_REPLACED = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
# A write through a mapping raises no event, but closing the mapping does.
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | _REPLACED | _ONLY_FOLDER | _DONT_FOLLOW | _SKIP_UNLINKED
_EVENT = struct.Struct("=iIII")
_READ_BYTES = 64 << 10


class Inotify:
    """Where there is no inotify, or it runs out of watches, every answer is "look everywhere"."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._descriptor = -1
        if sys.platform == "linux":
            self._library = ctypes.CDLL(None, use_errno=True)
            self._descriptor = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, absolute: str, path: str) -> None:
        """Call this before listing the folder, so that no change falls between the two."""
        if sys.platform == "linux" and self._descriptor >= 0:
            watch = self._library.inotify_add_watch(self._descriptor, os.fsencode(absolute), _MASK)
            if watch >= 0:
                # A folder that was renamed keeps its number.
                self._folders[watch] = path and f"{path}/"
            elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                # The watches are the user's, and editors need them too.
                self.close()

    def nominations(self) -> dict[str, bool] | None:
        """Each path since the last call, with whether it was replaced. None if some were lost."""
        if self._descriptor < 0:
            return None
        nominated: dict[str, bool] = {}
        is_whole = True
        events, end = self._read_all(), 0
        while end < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            if mask & (_QUEUE_OVERFLOW | _UNMOUNT):
                is_whole = False
            elif mask & _WATCH_ENDED:
                is_whole &= self._folders.pop(watch, None) != ""
            elif length and watch in self._folders:
                path = self._folders[watch] + os.fsdecode(events[end - length : end].rstrip(b"\0"))
                nominated[path] = nominated.get(path, False) or bool(mask & _REPLACED)
        return nominated if is_whole else None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _read_all(self) -> bytes:
        """Up to a short read, since a busy writer could keep the queue from ever being empty."""
        pieces: list[bytes] = []
        try:
            while not pieces or len(pieces[-1]) > _READ_BYTES // 2:
                pieces.append(os.read(self._descriptor, _READ_BYTES))
        except BlockingIOError:
            pass
        return b"".join(pieces)
