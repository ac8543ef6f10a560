"""Ledgers, costs and patches, as a person reads them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from stella.cli.folding import folded
from stella.cli.streams import Stream
from stella.core.text import counted, one_line, printable
from stella.diff import in_colour
from stella.fs.paths import cache_folder

if TYPE_CHECKING:
    from stella.core.report import FileRecord
    from stella.diff.review import FileReview

# One long path does not push every other row's counts off the screen.
_ALIGNED_PATH_WIDTH = 60
_MAX_ROWS = 50


def show_ledger(
    stream: Stream,
    files_touched: Sequence["FileRecord"],
    shell_changes: Sequence["FileRecord"],
    *,
    in_full: bool = False,
) -> None:
    """Print both lists. Unless `in_full`, cache folders share one line, and a long list folds."""
    if files_touched:
        show_records(stream, "Files touched", files_touched, in_full=in_full)
    if shell_changes:
        listed = [each for each in shell_changes if in_full or not cache_folder(each.path)]
        show_records(stream, "Shell changes", listed, in_full=in_full)
        if cached := len(shell_changes) - len(listed):
            rest = f"  {counted(cached, 'file')} in cache folders; `stella files` lists them"
            stream.advise(stream.paint(rest, "dim"))


def show_records(
    stream: Stream, title: str, records: Sequence["FileRecord"], *, in_full: bool = False
) -> None:
    groups = [(each.path, [each]) for each in records] if in_full else folded(records, _MAX_ROWS)
    names = [one_line(name) for name, _ in groups]
    width = min(max(map(len, names), default=0), _ALIGNED_PATH_WIDTH)
    rows = [stream.paint(title, "bold")]
    for name, (_, members) in zip(names, groups, strict=True):
        crud = "".join(dict.fromkeys(letter for each in members for letter in each.crud_events))
        facts = [] if crud == "R" else [_counts(stream, members)]
        facts += [f"({counted(len(members), 'file')})"] if len(members) > 1 else []
        rows.append(
            f"  {crud:4} {name:{width}}  {' '.join(facts)}" if facts else f"  {crud:4} {name}"
        )
    stream.line("\n".join(rows))


def _counts(stream: Stream, records: Sequence["FileRecord"]) -> str:
    added = stream.paint(f"+{sum(each.lines_added for each in records)}", "green")
    removed = stream.paint(f"-{sum(each.lines_removed for each in records)}", "red")
    if all(each.counted for each in records):
        return f"{added} {removed}"
    if any(touch.counted and touch.event != "R" for each in records for touch in each.events):
        return f"{added} {removed}, and more not counted"
    return stream.paint("not counted", "dim")


def show_patch(stream: Stream, pieces: Iterable[bytes]) -> None:
    """Print a patch, in colour if the stream has it. On a terminal, controls are escaped."""
    rest: list[bytes] = []
    for piece in pieces:
        if not (stream.is_terminal or stream.has_colour):
            stream.write(piece)
            continue
        lines, newline, last = piece.rpartition(b"\n")
        if newline:
            lines, rest = b"".join([*rest, lines, newline]), []
            if stream.is_terminal:
                lines = printable(lines.decode(errors="surrogateescape")).encode()
            stream.write(in_colour(lines) if stream.has_colour else lines)
        rest.append(last)


def show_reviews(stream: Stream, reviews: Iterable["FileReview"]) -> int:
    """Print each file's review, and give how many have their totals and nothing more."""
    bare, gap = 0, ""
    for review in reviews:
        lines = [review.heading(), *review.lines(colour=stream.has_colour)]
        rows = ("".join(stream.paint(*span) for span in line) for line in lines)
        stream.line(gap + "\n".join(rows))
        gap = "\n" if review.rows else ""
        bare += bool(review.hunks and not review.rows)
        if stream.failure:
            break
    return bare


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"
