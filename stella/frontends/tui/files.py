"""The Files touched panel: the session's ledger, as it fills."""

from dataclasses import dataclass, field
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.strip import Strip

from stella.core.events import FileChange, Source
from stella.core.text import counted, one_line
from stella.frontends.tui.rows import BLANK, REVERSE, Rows, counts, row

LETTER_STYLES = {"C": "bold green", "R": "dim", "U": "bold yellow", "D": "bold red"}


@dataclass(eq=False)
class Entry:
    path: str
    source: Source
    # Its place among the entries of its source.
    place: int
    crud: str = ""
    added: int = 0
    removed: int = 0
    touches: list[FileChange] = field(default_factory=list)


class FilesPanel(Rows, can_focus=True):
    BORDER_TITLE = "Files touched"
    ALLOW_SELECT = False
    BINDINGS: ClassVar = [
        Binding("up", "select(-1)"),
        Binding("down", "select(1)"),
        Binding("pageup", "select(-20)"),
        Binding("pagedown", "select(20)"),
        Binding("home", "select(-1000000000)"),
        Binding("end", "select(1000000000)"),
        Binding("enter", "open"),
    ]

    class Opened(Message):
        def __init__(self, entry: Entry) -> None:
            super().__init__()
            self.entry = entry

    def __init__(self) -> None:
        super().__init__()
        self.selected: Entry | None = None
        self._entries: dict[Source, list[Entry]] = {"file_tool": [], "shell": []}
        self._by_path: dict[str, dict[Source, Entry]] = {}
        self._added = self._removed = 0
        self._path_width = self._crud_width = self._counts_width = 0
        self._is_stale = True

    @property
    def entries(self) -> list[Entry]:
        return self._entries["file_tool"] + self._entries["shell"]

    def touches_of(self, path: str) -> list[FileChange]:
        return [touch for entry in self._by_path[path].values() for touch in entry.touches]

    def add(self, change: FileChange) -> None:
        known, listed = self._by_path.setdefault(change.path, {}), self._entries[change.source]
        if (entry := known.get(change.source)) is None:
            entry = known[change.source] = Entry(change.path, change.source, len(listed))
            listed.append(entry)
        entry.touches.append(change)
        entry.crud += "" if change.event in entry.crud else change.event
        entry.added += change.lines_added
        entry.removed += change.lines_removed
        self._added += change.lines_added
        self._removed += change.lines_removed
        self._path_width = max(self._path_width, cell_len(_name(entry)))
        self._crud_width = max(self._crud_width, len(entry.crud))
        self._counts_width = max(self._counts_width, len(f"+{entry.added} -{entry.removed}"))
        # The diff key opens the latest change, unless the user is choosing a file.
        is_news = change.event != "R" or self.selected is None or self.selected.crud == "R"
        if is_news and not (self.has_focus and self.selected):
            self.selected = entry
        self._is_stale = True

    def draw(self) -> None:
        if not self._is_stale:
            return
        self._is_stale = False
        shell = self._entries["shell"]
        self.resize_to(self._shell_top + len(shell) if shell else self._shell_top - 2 or 1)
        if self.selected:
            files = counted(len(self._by_path), "file")
            self.border_subtitle = Content(f"{files} +{self._added} -{self._removed}")
            if not self.has_focus:
                self.reveal(self._index_of(self.selected))

    def row_at(self, index: int) -> Strip:
        if entry := self._entry_at(index):
            strip = self._entry_row(entry)
            if self.has_focus and entry is self.selected:
                return row(strip.text).extend_cell_length(self.room).apply_style(REVERSE)
            return strip
        if not self._by_path:
            return row(("Nothing yet", "dim"))
        return row(("Shell changes", "bold")) if index == self._shell_top - 1 else BLANK

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (entry := self._entry_at(offset.y + self.scroll_offset.y)):
            self.selected = entry
            self.action_open()

    def focus_on_click(self) -> bool:
        return False

    def action_select(self, step: int) -> None:
        if self.selected:
            entries = self.entries
            place = entries.index(self.selected) + step
            self.selected = entries[max(0, min(place, len(entries) - 1))]
            self.reveal(self._index_of(self.selected))
            self.refresh()

    def action_open(self) -> None:
        if self.selected:
            self.post_message(self.Opened(self.selected))

    @property
    def _shell_top(self) -> int:
        """The row of the first shell change, below a gap and a heading."""
        above = len(self._entries["file_tool"])
        return above + 2 if above or not self._by_path else 1

    def _index_of(self, entry: Entry) -> int:
        return entry.place + (self._shell_top if entry.source == "shell" else 0)

    def _entry_at(self, index: int) -> Entry | None:
        tools, shell = self._entries["file_tool"], self._entries["shell"]
        if index < len(tools):
            return tools[index]
        return shell[index - self._shell_top] if 0 <= index - self._shell_top < len(shell) else None

    def _entry_row(self, entry: Entry) -> Strip:
        letters = row(" ", *((letter, LETTER_STYLES[letter]) for letter in entry.crud))
        figures = row(" ", *counts(entry.added, entry.removed)) if entry.crud != "R" else BLANK
        name = row((_name(entry), "dim" if entry.crud == "R" else "none"))
        # Columns line up where there is room. The letters and the counts are never cut.
        aligned = self.room - self._crud_width - self._counts_width - 2
        if aligned >= min(self._path_width, self.room // 2):
            width = min(self._path_width, aligned)
            letters = letters.extend_cell_length(self._crud_width + 1)
        else:
            width = min(name.cell_length, self.room - letters.cell_length - figures.cell_length)
        if (excess := name.cell_length - width) > 0:
            mark = "$ …" if entry.source == "shell" else "…"
            name = Strip.join([row((mark, "dim")), name.crop(excess + len(mark))])
        return Strip.join([name.extend_cell_length(width), letters, figures])


def _name(entry: Entry) -> str:
    return ("$ " if entry.source == "shell" else "") + one_line(entry.path)
