"""The things that a transcript is made of, and how each looks at a given width."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from stella.core.calls import subject_of
from stella.core.events import FileChange, ToolEnd, ToolStart
from stella.core.text import counted, head_and_tail, one_line, printable, well_formed
from stella.diff import hunks
from stella.frontends.tui.markdown import Piece, markdown_rows
from stella.frontends.tui.rows import BLANK, clipped, counts, folded, rendered, row

_NOTE_CHARACTERS = 4000
_OUTPUT_ROWS = 3
_EDIT_ROWS = 8
_EDIT_CHARACTERS = 20_000
_INPUT_BYTES = 192 << 10


class Block:
    def rows(self, width: int) -> list[Strip]:
        raise NotImplementedError

    def is_apart_from(self, previous: "Block") -> bool:
        return True


@dataclass(eq=False)
class Prose(Block):
    piece: Piece

    def rows(self, width: int) -> list[Strip]:
        return markdown_rows(self.piece.source, width)

    def is_apart_from(self, previous: Block) -> bool:
        return not self.piece.is_joined


@dataclass(eq=False)
class Note(Block):
    """Plain text behind a mark, which tells the kinds apart where there is no colour."""

    mark: str
    text: str
    style: str = "none"
    mark_style: str | None = None

    def rows(self, width: int) -> list[Strip]:
        text = Text(printable(self.text[:_NOTE_CHARACTERS]), self.style, tab_size=4)
        if (more := len(self.text) - _NOTE_CHARACTERS) > 0:
            text.append(f"… and {counted(more, 'more character')}", "dim")
        mark = row((f"{self.mark} ", self.mark_style or self.style)) if self.mark else BLANK
        indent = row(" " * mark.cell_length)
        lines = rendered(text, width - mark.cell_length)
        return [Strip.join([indent if index else mark, line]) for index, line in enumerate(lines)]


@dataclass(eq=False)
class Listing(Block):
    title: str
    entries: tuple[tuple[str, str], ...]

    def rows(self, width: int) -> list[Strip]:
        table = Table.grid(padding=(0, 2, 0, 0))
        table.add_column(style="cyan", overflow="fold", max_width=width // 2)
        table.add_column(overflow="fold")
        for entry in self.entries:
            table.add_row(*(Text(printable(cell)) for cell in entry))
        return [*rendered(Text(printable(self.title), "bold"), width), *rendered(table, width)]


@dataclass(eq=False)
class Call(Block):
    start: ToolStart
    end: ToolEnd | None = None
    paths: set[str] = field(default_factory=set)
    added: int = 0
    removed: int = 0

    @property
    def title(self) -> str:
        subject = one_line(subject_of(self.start.input), 300)
        return f"{one_line(self.start.name, 64)} {subject}".rstrip()

    def note(self, change: FileChange) -> None:
        if change.event != "R":
            self.paths.add(change.path)
            self.added += change.lines_added
            self.removed += change.lines_removed

    def is_apart_from(self, previous: Block) -> bool:
        return not isinstance(previous, Call)

    def rows(self, width: int) -> list[Strip]:
        mark = ("○", "yellow")
        if self.end:
            mark = ("✓", "green") if self.end.ok else ("✗", "red")
        name, _, subject = self.title.partition(" ")
        facts = self._facts()
        head = clipped(row(mark, " ", (name, "bold"), " ", subject), width - facts.cell_length)
        details = (clipped(row(("  │ ", "dim"), each), width) for each in self._preview(width - 4))
        return [Strip.join([head, facts]), *details]

    def whole(self, width: int) -> list[tuple[str, str]]:
        """The input and the output, as lines with their styles."""
        given = self.start.input
        lines = [("Input", "bold")]
        for key, value in given.items() if isinstance(given, Mapping) else [("input", given)]:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            shown = head_and_tail(well_formed(shown[: 4 * _INPUT_BYTES]), _INPUT_BYTES)
            joint = "\n" if "\n" in shown else " "
            lines += [(line, "cyan") for line in folded(f"{key}:{joint}{shown}", width)]
        output = self.end.output if self.end else "The call has not ended yet."
        lines += [("", "none"), ("Output", "bold")]
        return lines + [(line, "none") for line in folded(output, width)]

    def _facts(self) -> Strip:
        parts: list[str | tuple[str, str]] = []
        if len(self.paths) > 1:
            parts += [" ", (counted(len(self.paths), "file"), "dim")]
        if self.paths:
            parts += [" ", *counts(self.added, self.removed)]
        return row(*parts)

    def _preview(self, width: int) -> list[tuple[str, str]]:
        if self.end is None:
            return []
        if self.end.ok and self.start.name == "edit_file":
            return _edit_preview(self.start.input)
        if self.end.ok and self.start.name in ("read_file", "write_file", "delete_file"):
            return []
        output = self.end.output.strip("\n")
        if output == "[no output]":
            return []
        total = output.count("\n") + 1
        last = output.rsplit("\n", _OUTPUT_ROWS)[-_OUTPUT_ROWS:]
        if total == 1 and not self.end.ok:
            # A refusal is one sentence, and its end says what to do.
            return [(line, "red") for line in folded(output[:1000], width)[:_OUTPUT_ROWS]]
        shown = [(_line(line), "dim") for line in last if output]
        earlier = total - len(last)
        return [(f"… {counted(earlier, 'earlier line')}", "dim italic")] * (earlier > 0) + shown


def _edit_preview(given: Mapping[str, object]) -> list[tuple[str, str]]:
    old, new = (str(given.get(key, "")) for key in ("old_string", "new_string"))
    if len(old) + len(new) > _EDIT_CHARACTERS:
        return []
    sides = (
        well_formed(text).removesuffix("\n").encode() + b"\n" * bool(text) for text in (old, new)
    )
    changed = [line for line in hunks(*sides).decode().split("\n") if line[:1] in ("+", "-")]
    shown = [(_line(line), "green" if line[0] == "+" else "red") for line in changed[:_EDIT_ROWS]]
    more = len(changed) - len(shown)
    return shown + [(f"… {counted(more, 'more line')}", "dim italic")] * (more > 0)


def _line(text: str) -> str:
    return printable(text[:400].removesuffix("\r")).expandtabs(4)
