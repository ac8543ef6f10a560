"""The change as the judge sees it: patches up to a limit, and counts for the files past it."""

from collections.abc import Iterable, Sequence

from stella.core.text import one_line
from stella.store.records import Transition

MAX_DIFF_BYTES = 64 << 10
# A row of counts is rarely longer, so the list takes about as much room as the patches may.
_ROW_BYTES = 128


def describe(
    changes: Sequence[Transition], patches: Iterable[tuple[str, bytes]], limit: int
) -> str:
    shown: list[str] = []
    # A binary file or a folder has no patch, but the judge must still hear of it.
    rest = {change.path: _verb(change) for change in changes}
    room = limit
    for path, patch in patches:
        if not patch:
            continue
        if len(patch) <= room:
            room -= len(patch)
            shown.append(patch.decode(errors="replace"))
            rest.pop(path, None)
        else:
            body = patch.find(b"\n@@")
            rest[path] = "+{} -{}".format(*(patch.count(mark, body) for mark in (b"\n+", b"\n-")))
    if rest:
        rows = [f"{one_line(path)}: {note}" for path, note in rest.items()]
        most = limit // _ROW_BYTES
        more = [f"and {len(rows) - most:,} more"] if len(rows) > most else []
        shown.append("\n".join(["[Also changed, but not shown:]", *rows[:most], *more]))
    return "".join(shown).rstrip("\n") or "[No file was changed.]"


def _verb(change: Transition) -> str:
    return "created" if change.old is None else "deleted" if change.new is None else "changed"
