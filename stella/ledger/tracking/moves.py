"""Find the moves that carried unwatched files, which an undo must neither delete nor strand.

A file that was moved in from an unwatched place is new to the index, as a created one is, but it
may be the only copy of someone's data. Birth times tell them apart on Linux. macOS backdates those
along with the mtime, so there every such file looks created, unless its whole folder was moved.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from stella.ledger.tracking._listing import btime_and_links  # noqa: TID251
from stella.ledger.tracking.scan import Scan
from stella.store.transitions import FolderMove


def file_system_time_ns(scratch_folder: Path) -> int:
    """The time by the file system's clock, which lags the system's, or is another machine's."""
    os.utime(scratch_folder)
    return os.stat(scratch_folder).st_mtime_ns


class MoveDetector:
    """Detects one run's moves. It knows files and folders by inode, which a move keeps."""

    def __init__(self, root: Path, run_started_ns: int) -> None:
        self._root = str(root)
        self.run_started_ns = run_started_ns
        self._were_watched: set[int] = set()
        self._moved_in: set[int] = set()
        # The unwatched names that each moved folder brought along.
        self._carried: dict[int, set[str]] = {}

    def detect(self, scan: Scan) -> tuple[list[FolderMove], list[str]]:
        """The folders that moved with unwatched files, and the paths that came into view."""
        # These have left a watched path, where an undo restores them from their blobs.
        self._were_watched.update(set(scan.removed_inodes) - self._moved_in)
        changed = {transition.path for transition in scan.transitions}
        moves = list(self._folder_moves(scan))
        carried = {
            f"{move.new_path}/{name}" for move in moves for name in self._carried[move.inode]
        }
        files = (x for x in scan.new_inodes.items() if x[0] in changed and self._is_moved_in(*x))
        return moves, [*carried & changed, *(path for path, _ in files)]

    def _folder_moves(self, scan: Scan) -> Iterator[FolderMove]:
        for inode in scan.departed.keys() & scan.arrived.keys():
            (old_path, unwatched), new_path = scan.departed[inode], scan.arrived[inode]
            names = self._carried.get(inode, set()).union(unwatched, scan.unwatched_in(new_path))
            if names := {x for x in names if os.path.lexists(f"{self._root}/{new_path}/{x}")}:
                # A new folder often gets the inode of one that was just removed.
                btime_ns, _ = btime_and_links(f"{self._root}/{new_path}")
                if btime_ns is None or btime_ns <= self.run_started_ns:
                    self._carried[inode] = names
                    yield FolderMove(old_path, new_path, inode)

    def _is_moved_in(self, path: str, inode: int) -> bool:
        if inode in self._were_watched:
            return False
        btime_ns, links = btime_and_links(f"{self._root}/{path}")
        if btime_ns is None or btime_ns >= self.run_started_ns or links != 1:
            return False
        self._moved_in.add(inode)
        return True
