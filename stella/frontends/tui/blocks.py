"""The blocks that the transcript is made of, and how each renders at a given width."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from stella.core import events
from stella.core.calls import for_screen, subject_of
from stella.core.events import FileChange, ToolEnd, ToolStart
from stella.core.report import Denial, Summary
from stella.core.text import counted, head_and_tail, one_line, printable, well_formed
from stella.diff import hunks
from stella.frontends.tui.rows import BLANK, diffstat, hard_wrap, render_rows, row, truncate
from stella.fs.paths import cache_folder

_TEXT_CHARACTERS = 4000
_OUTPUT_ROWS = 3
_REFUSAL_ROWS = 8
_LIVE_ROWS = 8
_OWN_OUTPUT_ROWS = 100
_EDIT_ROWS = 8
_EDIT_CHARACTERS = 20_000
_INPUT_BYTES = 192 << 10


class TranscriptBlock:
    """One item of the transcript. Blocks are compared by identity."""

    def rows(self, width: int) -> list[Strip]:
        raise NotImplementedError

    def needs_gap_after(self, previous: "TranscriptBlock") -> bool:
        return True


@dataclass(eq=False)
class TextBlock(TranscriptBlock):
    """Plain text after a prefix, which tells the kinds apart where there is no colour."""

    prefix: str
    text: str
    style: str = "none"
    prefix_style: str | None = None

    def rows(self, width: int) -> list[Strip]:
        text = Text(printable(self.text[:_TEXT_CHARACTERS]), self.style, tab_size=4)
        if (more := len(self.text) - _TEXT_CHARACTERS) > 0:
            text.append(f"… and {counted(more, 'more character')}", "dim")
        prefix = row((f"{self.prefix} ", self.prefix_style or self.style)) if self.prefix else BLANK
        indent = row(" " * prefix.cell_length)
        lines = render_rows(text, width - prefix.cell_length)
        return [Strip.join([indent if index else prefix, line]) for index, line in enumerate(lines)]


@dataclass(eq=False)
class TableBlock(TranscriptBlock):
    """A title over a table of names and descriptions."""

    title: str
    entries: tuple[tuple[str, str], ...]

    def rows(self, width: int) -> list[Strip]:
        table = Table.grid(padding=(0, 2, 0, 0))
        table.add_column(style="cyan", overflow="fold", max_width=width // 2)
        table.add_column(overflow="fold")
        for entry in self.entries:
            table.add_row(*(Text(printable(cell)) for cell in entry))
        title = Text(printable(self.title), "bold")
        return [*render_rows(title, width), *render_rows(table, width)]


@dataclass(eq=False)
class CallBlock(TranscriptBlock):
    """A tool call: its status, what it changed, and a preview of its edit or output."""

    start: ToolStart
    end: ToolEnd | None = None
    # What its command has printed so far.
    printed: str = ""
    # The user ran it to see its output, so more of that is shown.
    is_users_own: bool = False
    paths: set[str] = field(default_factory=set)
    added: int = 0
    removed: int = 0

    @property
    def title(self) -> str:
        subject = one_line(subject_of(self.start.input), 300)
        return f"{one_line(self.start.name, 64)} {subject}".rstrip()

    @property
    def output(self) -> str:
        return self.printed if self.end is None else for_screen(self.start.name, self.end.output)

    def add_change(self, change: FileChange) -> None:
        if change.event != "R" and not cache_folder(change.path):
            self.paths.add(change.path)
            self.added += change.lines_added
            self.removed += change.lines_removed

    def needs_gap_after(self, previous: TranscriptBlock) -> bool:
        return not isinstance(previous, CallBlock)

    def rows(self, width: int) -> list[Strip]:
        prefix = ("○", "yellow")
        if self.end:
            prefix = ("✓", "green") if self.end.ok else ("✗", "red")
        name, _, subject = self.title.partition(" ")
        files = (" ", (counted(len(self.paths), "file"), "dim")) if len(self.paths) > 1 else ()
        stats = row(*files, " ", *diffstat(self.added, self.removed)) if self.paths else BLANK
        head = truncate(row(prefix, " ", (name, "bold"), " ", subject), width - stats.cell_length)
        details = (truncate(row(("  │ ", "dim"), each), width) for each in self._preview(width - 4))
        return [Strip.join([head, stats]), *details]

    def pager_lines(self, width: int) -> list[tuple[str, str]]:
        """The input and the output, as lines with their styles."""
        data = self.start.input
        lines = [("Input", "bold")]
        for key, value in data.items() if isinstance(data, Mapping) else [("input", data)]:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            shown = head_and_tail(well_formed(shown[: 4 * _INPUT_BYTES]), _INPUT_BYTES)
            separator = "\n" if "\n" in shown else " "
            lines += [(line, "cyan") for line in hard_wrap(f"{key}:{separator}{shown}", width)]
        lines += [("", "none"), ("Output" if self.end else "Output so far", "bold")]
        return lines + [(line, "none") for line in hard_wrap(self.output, width)]

    def _preview(self, width: int) -> list[tuple[str, str]]:
        output = self.output.strip("\n")
        if self.end is None:
            return _last_lines(output, _LIVE_ROWS)
        if self.end.ok and self.start.name == "edit_file":
            return _edit_preview(self.start.input)
        if self.end.ok and self.start.name in ("read_file", "write_file", "delete_file"):
            return []
        if output == "[no output]":
            return []
        if not (self.end.ok or "\n" in output):
            # A refusal is one sentence, and its end says what to do.
            lines = render_rows(Text(printable(output[:1000])), width)[:_REFUSAL_ROWS]
            return [(line.text, "red") for line in lines]
        if self.start.name == "search":
            return _first_lines(output, _OUTPUT_ROWS)
        if self.is_users_own:
            return _last_lines("\n".join(_wrapped(output, width)), _OWN_OUTPUT_ROWS)
        return _last_lines(output, _OUTPUT_ROWS)


def user_block(text: str) -> TextBlock:
    return TextBlock(">", text, "bold", prefix_style="bold cyan")


def event_block(event: events.Event) -> TextBlock | None:
    match event:
        case events.Notice(message=message):
            return TextBlock("◆", message, prefix_style="magenta")
        case events.Failure(message=message):
            return TextBlock("✗", message, "red")
        case events.Denied():
            what = Denial.of_event(event).describe_with_program()
            return TextBlock("! denied:", one_line(what), prefix_style="bold red")
        case events.Retry(reason=reason, delay_s=delay):
            return TextBlock("!", f"trying again in {delay:.1f} s: {reason}", prefix_style="yellow")
        case events.LoopDetected(tools=tools, aborted=False):
            warning = f"the model is repeating {', '.join(tools)}, and was told so"
            return TextBlock("!", warning, prefix_style="yellow")
        case events.Compaction(tokens_before=before, tokens_after=after):
            return TextBlock("·", f"compacted from about {before:,} tokens to {after:,}", "dim")
    return None


def summary_blocks(summary: Summary, *, was_interrupted: bool) -> list[TranscriptBlock]:
    """How a turn ended, if it did not complete, and what it changed."""
    blocks: list[TranscriptBlock] = []
    if summary.status == "aborted" and was_interrupted:
        blocks.append(TextBlock("■", "Interrupted", prefix_style="yellow"))
    elif summary.reason and (summary.status == "aborted" or summary.violations):
        # Any other error has been shown as an event.
        blocks.append(TextBlock("✗", summary.reason, "red"))
    changed = [x for x in summary.files_touched + summary.shell_changes if x.crud_events != ("R",)]
    records = [each for each in changed if not cache_folder(each.path)]
    parts = []
    if records:
        added = sum(record.lines_added for record in records)
        removed = sum(record.lines_removed for record in records)
        parts.append(f"{counted(len({x.path for x in records}), 'file')} +{added} -{removed}")
        parts += ["more not counted"] * (not all(record.counted for record in records))
    if cached := len(changed) - len(records):
        parts.append(f"{counted(cached, 'file')} in cache folders")
    if parts:
        blocks.append(TextBlock("·", f"Run {summary.run_id} changed {', and '.join(parts)}", "dim"))
    return blocks


def _first_lines(output: str, count: int) -> list[tuple[str, str]]:
    shown = [(_clip(line), "dim") for line in output.split("\n", count)[:count]]
    more = output.count("\n") + 1 - count
    return shown + [(f"… {counted(more, 'more line')}", "dim italic")] * (more > 0)


def _last_lines(output: str, count: int) -> list[tuple[str, str]]:
    earlier = output.count("\n") + 1 - count
    # One more line takes no more room than a note that it was left out.
    count += earlier == 1
    last = output.rsplit("\n", count)[-count:] if output else []
    # After a carriage return, a terminal shows only what follows it.
    shown = [(_clip(line.rstrip("\r").rpartition("\r")[2]), "dim") for line in last]
    return [(f"… {earlier:,} earlier lines", "dim italic")] * (earlier > 1) + shown


def _wrapped(output: str, width: int) -> Iterator[str]:
    for line in output.split("\n"):
        yield from hard_wrap(line.rstrip("\r").rpartition("\r")[2], width)


def _edit_preview(arguments: Mapping[str, object]) -> list[tuple[str, str]]:
    old, new = (str(arguments.get(key, "")) for key in ("old_string", "new_string"))
    if len(old) + len(new) > _EDIT_CHARACTERS:
        return []
    sides = (
        well_formed(text).removesuffix("\n").encode() + b"\n" * bool(text) for text in (old, new)
    )
    changed = [line for line in hunks(*sides).decode().split("\n") if line[:1] in ("+", "-")]
    shown = [(_clip(line), "green" if line[0] == "+" else "red") for line in changed[:_EDIT_ROWS]]
    more = len(changed) - len(shown)
    return shown + [(f"… {counted(more, 'more line')}", "dim italic")] * (more > 0)


def _clip(text: str) -> str:
    return printable(text[:400].removesuffix("\r")).expandtabs(4)
