"""Turn the differences that a scan found into what is recorded of a command."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from stella.core.text import counted
from stella.ledger.tracking.index import TreeIndex
from stella.ledger.tracking.scan import Scan
from stella.store.records import PendingCount
from stella.store.transitions import FileState, FolderMove, Transition

_MAX_PATHS_SHOWN = 20


class Findings(NamedTuple):
    """What one command changed, ready to be recorded."""

    # These include the paths that it left as they were, but that another process saw differ.
    transitions: list[Transition]
    changes: list[PendingCount]
    folder_moves: list[FolderMove]
    moved_in: list[str]
    caveats: list[str]


def beyond_own_writes(
    scan: Scan, index: TreeIndex, written: Mapping[str, FileState | None], root: Path
) -> list[Transition]:
    """The scan's transitions by path, less what file tools have `written` since the last scan.

    They write between two scans only while a command runs in the background.
    """
    found = [each for each in scan.transitions if each.path not in written]
    for path, state in written.items():
        scan.unrecorded.pop(path, None)
        now = index.state_of(path)
        if now != state and (now or not os.path.lexists(root / path)):
            found.append(Transition(path, state, now))
    # Stable, so where a file replaces a folder, the folder's removal still comes first.
    return sorted(found, key=lambda transition: transition.path)


def changed_and_back(
    index: TreeIndex, seen_by_others: Collection[str], changed: list[Transition]
) -> list[Transition]:
    """An overlapping run may hold such a path's passing state, and its undo bring that back."""
    paths = set(seen_by_others).difference(each.path for each in changed)
    states = ((x, index.state_of(x)) for x in paths if not index.unwatched_part(x))
    return [Transition(path, state, state) for path, state in states]


def unrecorded_changes(scan: Scan, command_started_ns: int) -> list[str]:
    """A caveat for each path whose change cannot be recorded."""
    for path, key in scan.special_files.items():
        if scan.after_command and key.is_racy(command_started_ns):
            scan.unrecorded[path] = "it is a FIFO, socket or device"
    texts = [
        f"changes to {path or '.'} are not in the ledger: {why}"
        for path, why in list(scan.unrecorded.items())[:_MAX_PATHS_SHOWN]
    ]
    if (more := len(scan.unrecorded) - _MAX_PATHS_SHOWN) > 0:
        texts.append(f"changes to {counted(more, 'more path')} are not in the ledger")
    return texts
