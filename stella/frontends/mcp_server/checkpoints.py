"""The `checkpoint`, `changes` and `undo` tools, which treat this server's calls as one task."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, head_and_tail, numbered, one_line, some_of, well_formed
from stella.fs.paths import cache_folder
from stella.ledger import VERBS
from stella.ledger.series import NetChange, Series
from stella.policy import Globs
from stella.runtime import RunContext
from stella.runtime.series_undo import SeriesUndo
from stella.session import Session
from stella.tools import Arguments, InputCheck, Tool, object_schema, with_notes

_MAX_ROWS = 100
# Leaves room for the closing notes.
_TEXT_BYTES = MAX_OUTPUT_BYTES - 4096
_SINCE = {
    "type": "integer",
    "minimum": 0,
    "description": "A checkpoint's number, or 0 for the server's start. Default: the latest",
}
_CHECKPOINT = ToolSpec(
    "checkpoint",
    "Mark the start of a task, so that changes and undo cover the calls from here on.",
    object_schema([]),
    read_only=True,
)
_CHANGES = ToolSpec(
    "changes",
    "List the files that this server's tools changed since a checkpoint, with their net diff.",
    object_schema(
        [],
        checkpoint=_SINCE,
        glob={"type": "string", "minLength": 1, "description": "Only these files, such as *.py"},
    ),
    read_only=True,
)
UNDO = ToolSpec(
    "undo",
    "Take back what this server's tools changed since a checkpoint. A file that something else "
    "has changed is left, and named. Ignored files and git commits are not restored.",
    object_schema([], checkpoint=_SINCE),
)
SPECS = {spec.name: spec for spec in (_CHECKPOINT, _CHANGES, UNDO)}


class Checkpoints:
    """One server's checkpoints. Each has the number of its run, so none is another server's."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._checkpoints = [0]
        self._undo_ids: set[int] = set()
        self.tools = {
            _CHECKPOINT.name: Tool(_CHECKPOINT, self._checkpoint),
            _CHANGES.name: Tool(_CHANGES, self._changes),
        }

    def undo(self, given: Arguments) -> ToolResult:
        """Not a `Tool`, which runs inside a run, since each undo that it makes is a run."""
        since, run_ids = self._task(InputCheck(UNDO).checked(given))
        known = len(self._session.run_ids)
        try:
            undone = self._session.undo_series(run_ids)
        finally:
            self._undo_ids.update(self._session.run_ids[known:])
        text = with_notes("\n".join(self._undo_lines(undone, since)), _undo_notes(undone))
        return ToolResult(not undone.left, head_and_tail(well_formed(text), MAX_OUTPUT_BYTES))

    def _checkpoint(self, _arguments: Arguments, context: RunContext) -> ToolResult:
        self._checkpoints.append(context.run.id)
        return ToolResult(True, f"This is checkpoint {context.run.id}.")

    def _changes(self, arguments: Arguments, context: RunContext) -> ToolResult:
        since, run_ids = self._task(arguments)
        series = self._session.series(run_ids)
        globs = Globs([arguments["glob"]] if "glob" in arguments else [], context.paths.root)
        changes = series.changes(globs)
        listed = [each for each in changes if not cache_folder(each.counts.path)]
        matching = f" matching {globs}" if globs else ""
        lines = [f"Changed since {since}: {counted(len(listed), 'file')}{matching}."]
        lines += _rows([_describe(each) for each in listed])
        notes = list(series.caveats)
        if cached := len(changes) - len(listed):
            notes.append(f"also {counted(cached, 'file')} in cache folders")
        text = "\n".join(lines) + "\n"
        patch = _patch(series, listed, _TEXT_BYTES - len(well_formed(text).encode()), notes)
        return ToolResult(True, with_notes(text + patch, notes))

    def _task(self, arguments: Arguments) -> tuple[str, list[int]]:
        """The checkpoint in words, and the runs of this server's calls since."""
        start = int(arguments.get("checkpoint", self._checkpoints[-1]))
        if start not in self._checkpoints:
            known = some_of([str(each) for each in reversed(self._checkpoints)])
            raise ToolError(f"this server made no checkpoint {start}; use one of {known}")
        run_ids = [x for x in self._session.run_ids if x > start and x not in self._undo_ids]
        return f"checkpoint {start}" if start else "this server started", run_ids

    def _undo_lines(self, undone: SeriesUndo, since: str) -> Iterator[str]:
        if undone.left:
            yield f"Not all that changed since {since} is undone. Left:"
            yield from _rows([f"{path}: {why}" for path, why in undone.left.items()])
        elif not undone.undo_ids:
            yield f"There is no recorded change to undo since {since}."
        else:
            but = ", but see the notes" if undone.caveats or undone.notices else ""
            yield f"The recorded changes since {since} are undone{but}."
        restored = sorted(x for x in undone.restored - undone.left.keys() if not cache_folder(x))
        if restored:
            yield "Restored:"
            yield from _rows(restored)


def _undo_notes(undone: SeriesUndo) -> list[str]:
    untold = (x for x in undone.caveats if not any(x in notice for notice in undone.notices))
    notes = list(dict.fromkeys(chain(undone.notices, untold)))
    if undone.undo_ids:
        runs = numbered("run", undone.undo_ids[::-1])
        notes.append(f"the user can redo it with `stella undo RUN` for {runs}, in that order")
    return notes


def _describe(change: NetChange) -> str:
    counts = change.counts
    lines = f"+{counts.lines_added} -{counts.lines_removed}" if counts.counted else "not counted"
    outside = ", and something else has changed it too" if change.has_outside_work else ""
    return f"{VERBS[counts.event]} {counts.path} ({lines}){outside}"


def _rows(rows: Sequence[str]) -> list[str]:
    more = [f"and {len(rows) - _MAX_ROWS:,} more"] if len(rows) > _MAX_ROWS else []
    return [f"  {one_line(row)}" for row in (*rows[:_MAX_ROWS], *more)]


def _patch(series: Series, changes: Iterable[NetChange], room: int, notes: list[str]) -> str:
    """As much of the patch as fits. What it lacks is added to `notes`."""
    left_out: dict[str, list[str]] = {}

    def leave_out(path: str, why: str) -> None:
        left_out.setdefault(why, []).append(path)

    patch = bytearray()
    for piece in chain.from_iterable(series.patch(each, leave_out) for each in changes):
        patch += piece
        if len(patch) > room:
            del patch[patch.rfind(b"\n", 0, max(room, 0)) + 1 :]
            notes.append("the diff is cut here; give a glob to see other files")
            break
    notes += (f"no diff, since {why}: {some_of(paths)}" for why, paths in left_out.items())
    return patch.decode(errors="replace")
