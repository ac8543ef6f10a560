"""Foresee why a step of a restore would fail, so that a plan can say so before anything changes."""

import os
import stat
from collections import Counter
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
        # The files that a plan expects to save, which must fit together.
        self._to_save: dict[str, Cause | None] = {}
        self._bytes_to_save = 0
        # By folder, the nearest one that exists, if that cannot be written, and who owns it.
        self._unwritable: dict[str, tuple[str, int] | None] = {}
        self._groups = {os.getegid(), *os.getgroups()}

    @property
    def expects_to_save(self) -> bool:
        """Whether a plan has come upon a file that the store does not have."""
        return bool(self._to_save)

    def start_plan(self, wanted: set[str]) -> None:
        """`wanted` has the blobs that the plan is likely to need."""
        self._unwritable.clear()
        intact = blobs.small_and_intact(self._store, wanted - self._unusable.keys())
        self._unusable.update(dict.fromkeys(intact))

    def of_step(
        self, step: Transition, steps: Container[str], *, is_renamed: bool = False
    ) -> str | None:
        """`steps` has the folders that the restore will make writable."""
        if step.old and stat.S_IFMT(step.old.mode) not in _KINDS:
            return "a FIFO, socket or device is in its place"
        if not is_renamed and (cause := self.why_lacking(step)):
            return f"its old content is not saved: {CAUSES[cause]}"
        if not is_safe_git_file(self._writer, step):
            return "it would point git at a folder of the project's, which Stella never does"
        return self._of_permissions(step, steps)

    def why_lacking(self, step: Transition) -> Cause | None:
        """Why the store does not have what the step writes."""
        if not (wanted := step.digests[1]) or step.keeps_content:
            return None
        if wanted not in self._unusable:
            self._unusable[wanted] = blobs.why_unusable(self._store, wanted)
        return self._unusable[wanted]

    def of_saving(self, step: Transition, *, is_saved_by_now: bool) -> str | None:
        """Why what is at the path could not be brought back after the step."""
        digest, _ = step.digests
        if not digest or step.keeps_content or self._writer.contents.is_saved(digest):
            return None
        cause: Cause | None
        if is_saved_by_now:
            cause = blobs.why_unsaved(self._store, digest)
        elif (status := lstat_beneath(self._root, step.path)) is None:
            return None
        elif stat.S_ISREG(status.st_mode) and not os.access(self._root / step.path, os.R_OK):
            cause = "unreadable"
        else:
            cause = self._expect_to_save(step.path, digest, StatKey.of(status))
        return cause and f"what is there now cannot be saved first: {CAUSES[cause]}"

    def without_room(self, steps: Iterable[Transition]) -> Iterator[tuple[str, str]]:
        """The files that would not fit, when written in order after the removals."""
        files = [x for x in steps if x.event and not x.keeps_content]
        wanted = {x.path: digest for x in files if (digest := x.digests[1])}
        small = blobs.small_sizes(self._store, wanted.values())
        sizes = Counter(
            {x: small.get(y) or blobs.size_of(self._store, y) or 0 for x, y in wanted.items()}
        )
        if (free := room.free_bytes(self._store)) >= sum(sizes.values()):
            return
        free += sum(self._size_on_disk(step.path) for step in files if step.event == "D")
        for step in sorted(files, key=lambda x: x.path):
            if sizes[step.path] > free:
                yield step.path, "the disk has no room for it"
            elif step.event != "D":
                free += self._size_on_disk(step.path) - sizes[step.path]

    def _expect_to_save(self, path: str, digest: str, key: StatKey) -> Cause | None:
        if digest not in self._to_save:
            contents, needed = self._writer.contents, self._bytes_to_save + key.size
            is_credential = blobs.why_unsaved(self._store, digest) == "credential"
            self._to_save[digest] = (
                "credential" if is_credential else contents.why_not_keep(path, key, needed)
            )
            self._bytes_to_save += 0 if self._to_save[digest] else key.size
        return self._to_save[digest]

    def _size_on_disk(self, path: str) -> int:
        status = lstat_beneath(self._root, path)
        return status.st_blocks * 512 if status and status.st_nlink == 1 else 0

    def _of_permissions(self, step: Transition, steps: Container[str]) -> str | None:
        is_chmod = is_replaced = False
        if step.old and step.new:
            is_chmod = step.keeps_content or (is_folder(step.old) and is_folder(step.new))
            is_replaced = step.event == "U" and stat.S_ISREG(step.new.mode)
        if (is_chmod or is_replaced) and os.geteuid():
            status = self._writer.contents.lstat(step.path)
            if status and not stat.S_ISLNK(status.st_mode):
                if status.st_uid != os.geteuid():
                    return "it belongs to another user"
                if not is_chmod and not self._can_keep_group(step.path, status.st_gid):
                    return "it belongs to a group that you are not in"
        if is_chmod:
            return None
        if (parent := step.path.rpartition("/")[0]) not in self._unwritable:
            self._unwritable[parent] = self._unwritable_above(step.path)
        if found := self._unwritable[parent]:
            folder, owner = found
            if not (folder in steps and owner == os.geteuid()):
                return f"{folder or 'the workspace'} is a folder that you cannot write"
        return None

    def _unwritable_above(self, path: str) -> tuple[str, int] | None:
        for folder in reversed(["", *folders_above(path)]):
            status = lstat_beneath(self._root, folder) if folder else os.stat(self._root)
            if status and stat.S_ISDIR(status.st_mode):
                is_writable = os.access(self._root / folder, os.W_OK | os.X_OK)
                return None if is_writable else (folder, status.st_uid)
        return None

    def _can_keep_group(self, path: str, group: int) -> bool:
        # A new file can get its folder's group, as it always does on macOS.
        return group in self._groups or group == os.stat((self._root / path).parent).st_gid
