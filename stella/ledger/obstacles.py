"""Foresee why a step of a restore would fail, so that a plan can say so before anything changes."""

import os
import stat
from collections.abc import Container, Iterable, Iterator

from stella.fs.files import StatKey, lstat_beneath
from stella.fs.paths import folders_above
from stella.ledger.notices import CAUSES
from stella.ledger.restore import is_safe_git_file
from stella.ledger.writer import Writer
from stella.store import blobs, room
from stella.store.blobs import Cause
from stella.store.transitions import Transition, is_folder

_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Obstacles:
    """Each method says why a step cannot be taken, or gives None."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._root, self._store = writer, writer.root, writer.store
        # A blob is read through once, however often an undo is planned again.
        self._unusable: dict[str, Cause | None] = {}
        self._groups = {os.getegid(), *os.getgroups()}

    def of_step(self, step: Transition, steps: Container[str]) -> str | None:
        """`steps` has the folders that the restore will make writable."""
        if step.old and stat.S_IFMT(step.old.mode) not in _KINDS:
            return "a FIFO, socket or device is in its place"
        if (wanted := step.digests[1]) and not step.keeps_content:
            if wanted not in self._unusable:
                self._unusable[wanted] = blobs.why_unusable(self._store, wanted)
            if cause := self._unusable[wanted]:
                return f"its old content is not saved: {CAUSES[cause]}"
        if not is_safe_git_file(self._writer, step):
            return "it would point git at a folder of the project's, which Stella never does"
        return self._of_permissions(step, steps)

    def of_saving(self, step: Transition, *, is_saved_by_now: bool) -> str | None:
        """Why what is at the path could not be brought back after the step."""
        digest, _ = step.digests
        if not digest or step.keeps_content or blobs.has_blob(self._store, digest):
            return None
        cause: Cause | None
        if is_saved_by_now:
            cause = blobs.why_unsaved(self._store, digest)
        elif (status := lstat_beneath(self._root, step.path)) is None:
            return None
        elif stat.S_ISREG(status.st_mode) and not os.access(self._root / step.path, os.R_OK):
            cause = "unreadable"
        else:
            cause = self._writer.why_not_save(step.path, StatKey.of(status))
        return cause and f"what is there now cannot be saved first: {CAUSES[cause]}"

    def without_room(self, steps: Iterable[Transition]) -> Iterator[tuple[str, str]]:
        """The files that would not fit, when written in order after the removals."""
        files = sorted((x for x in steps if x.event and not x.keeps_content), key=lambda x: x.path)
        sizes = {x.path: blobs.size_of(self._store, x.digests[1] or "") or 0 for x in files}
        if (free := room.free_bytes(self._store)) >= sum(sizes.values()):
            return
        free += sum(self._size_on_disk(step.path) for step in files if step.event == "D")
        for step in files:
            if sizes[step.path] > free:
                yield step.path, "the disk has no room for it"
            elif step.event != "D":
                free += self._size_on_disk(step.path) - sizes[step.path]

    def _size_on_disk(self, path: str) -> int:
        status = lstat_beneath(self._root, path)
        return status.st_blocks * 512 if status and status.st_nlink == 1 else 0

    def _of_permissions(self, step: Transition, steps: Container[str]) -> str | None:
        is_chmod = step.keeps_content or (is_folder(step.old) and is_folder(step.new))
        is_replaced = step.event == "U" and step.new is not None and stat.S_ISREG(step.new.mode)
        if os.geteuid() and (is_chmod or is_replaced):
            status = lstat_beneath(self._root, step.path)
            if status and not stat.S_ISLNK(status.st_mode):
                if status.st_uid != os.geteuid():
                    return "it belongs to another user"
                if not is_chmod and not self._can_keep_group(step.path, status.st_gid):
                    return "it belongs to a group that you are not in"
        if is_chmod:
            return None
        for folder in reversed(["", *folders_above(step.path)]):
            status = lstat_beneath(self._root, folder) if folder else os.stat(self._root)
            if status and stat.S_ISDIR(status.st_mode):
                is_own = folder in steps and status.st_uid == os.geteuid()
                if is_own or os.access(self._root / folder, os.W_OK | os.X_OK):
                    return None
                return f"{folder or 'the workspace'} is a folder that you cannot write"
        return None

    def _can_keep_group(self, path: str, group: int) -> bool:
        # A new file can get its folder's group, as it always does on macOS.
        return group in self._groups or group == os.stat((self._root / path).parent).st_gid
