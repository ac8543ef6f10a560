"""The top of the screen: the transcript beside the files, or one call or file in their place."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from stella.core.events import Event, FileChange, ToolEnd
from stella.frontends.tui.blocks import Call
from stella.frontends.tui.files import Entry, FilesPanel
from stella.frontends.tui.pager import Pager
from stella.frontends.tui.patches import net_change
from stella.frontends.tui.transcript import Transcript


class Panes(Vertical):
    def __init__(self, root: Path, run_ids: Sequence[int]) -> None:
        super().__init__()
        self.transcript, self.files, self.pager = Transcript(), FilesPanel(), Pager()
        # What the pager shows, if it is open.
        self.paged: Call | Entry | None = None
        self._lists = Horizontal(self.transcript, self.files)
        self._root, self._run_ids = root, run_ids
        self._before_paging: Widget | None = None

    def compose(self) -> ComposeResult:
        yield from (self._lists, self.pager)

    def show(self, event: Event) -> None:
        awaited = self.paged if isinstance(self.paged, Call) and self.paged.end is None else None
        if isinstance(event, FileChange):
            self.files.add(event)
        self.transcript.show(event)
        if awaited and isinstance(event, ToolEnd):
            self.pager.show_call(awaited)

    def draw(self) -> None:
        self.transcript.draw()
        self.files.draw()

    def on_files_panel_opened(self, message: FilesPanel.Opened) -> None:
        self.open_pager(message.entry)

    def on_transcript_opened(self, message: Transcript.Opened) -> None:
        self.open_pager(message.call)

    def on_pager_stepped(self, message: Pager.Stepped) -> None:
        among: Sequence[Call | Entry] = (
            self.files.entries if isinstance(self.paged, Entry) else self.transcript.calls
        )
        if self.paged and self.paged in among:
            self.open_pager(among[(among.index(self.paged) + message.step) % len(among)])

    def open_pager(self, subject: Call | Entry) -> None:
        if self.paged is None:
            self._before_paging = self.screen.focused
        self.paged, self._lists.display, self.pager.display = subject, False, True
        self.screen.set_focus(self.pager)
        if isinstance(subject, Call):
            self.pager.show_call(subject)
        else:
            self.pager.show_file(subject.path, self.files.touches_of(subject.path), "Comparing…")
            self.run_worker(self._compare(subject), exclusive=True)

    def close_pager(self) -> Widget | None:
        """Returns the list that it was opened from, if it was."""
        self.paged, self._lists.display, self.pager.display = None, True, False
        return self._before_paging if self._before_paging in self._lists.children else None

    async def _compare(self, entry: Entry) -> None:
        change = await asyncio.to_thread(net_change, self._root, tuple(self._run_ids), entry.path)
        if self.paged is entry:
            self.pager.show_file(entry.path, self.files.touches_of(entry.path), change)
