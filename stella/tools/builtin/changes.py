"""Tell a model what a command changed, in a few lines however many files that is."""

import os
from collections import defaultdict
from collections.abc import Sequence

from stella.core.events import FileChange
from stella.core.text import counted, one_line
from stella.fs.paths import cache_folder
from stella.ledger import VERBS

_MAX_ROWS = 8
_PATH_CHARACTERS = 100
# What a command did to existing files matters more than what it made.
_EVENT_ORDER = "UDC"


def change_notes(changes: Sequence[FileChange]) -> list[str]:
    """A note for each file, or for each folder if they are many. Cache folders share one."""
    listed = [each for each in changes if not cache_folder(each.path)]
    groups = _grouped(listed)
    notes = [_describe(group) for group in groups[:_MAX_ROWS]]
    if rest := sum(map(len, groups[_MAX_ROWS:])):
        notes.append(f"and changed {counted(rest, 'more file')}, {len(listed):,} in all")
    if cached := len(changes) - len(listed):
        notes.append(f"changed {counted(cached, 'file')} in cache folders")
    return notes


def _grouped(changes: Sequence[FileChange]) -> list[list[FileChange]]:
    """By event and top folder. The smallest groups are then split into files, while rows remain."""
    by_folder: defaultdict[tuple[str, str], list[FileChange]] = defaultdict(list)
    for change in changes:
        folder, slash, _ = change.path.partition("/")
        by_folder[change.event, folder if slash else ""].append(change)
    groups: list[list[FileChange]] = []
    spare_rows = _MAX_ROWS - len(by_folder)
    for group in sorted(by_folder.values(), key=len):
        if len(group) - 1 <= spare_rows:
            spare_rows -= len(group) - 1
            groups += ([change] for change in group)
        else:
            groups.append(group)
    return sorted(groups, key=lambda each: (_EVENT_ORDER.find(each[0].event), -len(each)))


def _describe(group: Sequence[FileChange]) -> str:
    what = _shown(group[0].path)
    if len(group) > 1:
        folder = os.path.commonpath([change.path.rpartition("/")[0] for change in group])
        place = f" in {_shown(folder)}/" if folder else ""
        what = f"{counted(len(group), 'file')}{place}, such as {what}"
    return f"{VERBS[group[0].event]} {what} ({_counts(group)})"


def _counts(group: Sequence[FileChange]) -> str:
    uncounted = sum(not change.counted for change in group)
    if uncounted == len(group):
        return "lines not counted"
    added = sum(change.lines_added for change in group)
    removed = sum(change.lines_removed for change in group)
    rest = f", and {counted(uncounted, 'file')} not counted" if uncounted else ""
    return f"+{added} -{removed}{rest}"


def _shown(path: str) -> str:
    """Cut at its start, since the end names the file."""
    text = one_line(path)
    return text if len(text) <= _PATH_CHARACTERS else "..." + text[3 - _PATH_CHARACTERS :]
