"""Ledgers, costs and patches, as a person reads them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stella.cli.streams import Stream
from stella.core.text import counted, one_line, printable
from stella.fs.paths import cache_folder

if TYPE_CHECKING:
    from stella.core.report import FileRecord

_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan"}
# One long path does not push every other row's counts off the screen.
_ALIGNED_PATH_WIDTH = 60


def show_ledger(
    stream: Stream,
    files_touched: Sequence["FileRecord"],
    shell_changes: Sequence["FileRecord"],
    *,
    in_full: bool = False,
) -> None:
    """Print both lists. Unless `in_full`, the files in cache folders share one line."""
    if files_touched:
        show_records(stream, "Files touched", files_touched)
    if shell_changes:
        listed = [each for each in shell_changes if in_full or not cache_folder(each.path)]
        show_records(stream, "Shell changes", listed)
        if cached := len(shell_changes) - len(listed):
            rest = f"  {counted(cached, 'file')} in cache folders; `stella files` lists them"
            stream.line(stream.paint(rest, "dim"))


def show_records(stream: Stream, title: str, records: Sequence["FileRecord"]) -> None:
    paths = [one_line(record.path) for record in records]
    width = min(max(map(len, paths), default=0), _ALIGNED_PATH_WIDTH)
    rows = [stream.paint(title, "bold")]
    for path, record in zip(paths, records, strict=True):
        row = f"  {''.join(record.crud_events):4} {path}"
        if record.crud_events != ("R",):
            row += f"{' ' * (width - len(path))}  {_counts(stream, record)}"
        rows.append(row)
    stream.line("\n".join(rows))


def _counts(stream: Stream, record: "FileRecord") -> str:
    added = stream.paint(f"+{record.lines_added}", "green")
    counts = f"{added} {stream.paint(f'-{record.lines_removed}', 'red')}"
    if record.counted:
        return counts
    is_partly = any(touch.counted and touch.event != "R" for touch in record.events)
    return f"{counts}, and more not counted" if is_partly else stream.paint("not counted", "dim")


def show_patch(stream: Stream, patch: bytes) -> None:
    """Print a patch: its exact bytes, or on a terminal in colour with controls escaped."""
    if not stream.is_terminal:
        stream.write(patch)
        return
    for line in printable(patch.decode(errors="surrogateescape")).split("\n")[:-1]:
        style = _PATCH_STYLES.get(line[:1])
        stream.line(stream.paint(line, style) if style else line)


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"
