"""The transcript widget: the conversation, as a list of blocks with their rows cached."""

import time
from bisect import bisect_right
from itertools import accumulate
from typing import ClassVar

from textual import events
from textual.binding import Binding
from textual.strip import Strip

from stella.core import events as stream
from stella.frontends.tui.blocks import CallBlock, TranscriptBlock, event_block
from stella.frontends.tui.markdown import MarkdownChunk, MarkdownSplitter
from stella.frontends.tui.rows import BLANK, REVERSE, RowView
from stella.runtime import LiveOutput

# Drawing stops after this long and goes on in the next frame, so that keys are not kept waiting.
_DRAWING_S = 0.008


class Transcript(RowView, can_focus=True):
    """Shows the blocks, and follows the end unless the user has scrolled back."""

    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar = [
        Binding("up", "select(-1)"),
        Binding("down", "select(1)"),
        Binding("enter", "open"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._drawn_width = self._printed_bytes = 0
        self.clear()

    def clear(self) -> None:
        self.calls: list[CallBlock] = []
        self._blocks: list[TranscriptBlock] = []
        self._positions: dict[TranscriptBlock, int] = {}
        self._rows: list[list[Strip]] = []
        # The first row of each block, and then the total.
        self._tops = [0]
        # The positions of the blocks to render again, as an ordered set.
        self._stale: dict[int, None] = {}
        self._selected: CallBlock | None = None
        self._follows = True
        # The reply that is streaming in: its splitter, and its chunks so far.
        self._reply: tuple[MarkdownSplitter, list[MarkdownChunk]] | None = None

    def add(self, *blocks: TranscriptBlock) -> None:
        for block in blocks:
            self._reply = None
            self._append(block)

    def follow(self) -> None:
        self._follows = True

    def show(self, event: stream.Event) -> None:
        running = self._running_call()
        match event:
            case stream.Text(text=text) if text:
                self._stream(text)
            case stream.ToolStart():
                self._printed_bytes = 0
                self.calls.append(CallBlock(event))
                self.add(self.calls[-1])
            case stream.ToolEnd() if running:
                running.end = event
                self._stale[self._positions[running]] = None
            case stream.FileChange() if running:
                running.add_change(event)
            case stream.Retry() if self._reply:
                # The reply will be sent again from its start.
                for chunk in self._reply[1]:
                    self._rewrite(chunk, "")
        if block := event_block(event):
            self.add(block)

    def show_output(self, output: LiveOutput | None) -> None:
        """Show what the running call's command has printed, if that has grown."""
        running = self._running_call()
        if running and output and output.size not in (0, self._printed_bytes):
            self._printed_bytes, running.printed = output.size, output.text()
            self._stale[self._positions[running]] = None

    def draw(self) -> None:
        """Render the stale blocks, the latest first."""
        if self.content_width <= 0:
            return
        if self.content_width != self._drawn_width:
            self._drawn_width = self.content_width
            self._stale = dict.fromkeys(range(len(self._blocks)))
        top, follows = self.scroll_offset.y, self._follows
        if self._stale:
            # The top row stays where it is, however the blocks above it change.
            position = bisect_right(self._tops, top) - 1
            offset = top - self._tops[position]
            deadline = time.monotonic() + _DRAWING_S
            while self._stale and time.monotonic() < deadline:
                self._draw_block(self._stale.popitem()[0])
            self._tops = [0, *accumulate(map(len, self._rows))]
            self.set_virtual_size(self._tops[-1])
            top = self._tops[position] + offset
        top = self.max_scroll_y if follows else top
        if top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)
        self._follows = follows

    def row_at(self, index: int) -> Strip:
        if index >= self._tops[-1]:
            return BLANK
        position = bisect_right(self._tops, index) - 1
        strip = self._rows[position][index - self._tops[position]]
        is_selected = self.has_focus and self._blocks[position] is self._selected
        is_title = is_selected and index == self._tops[position] + self._has_gap(position)
        return strip.apply_style(REVERSE) if is_title else strip

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._follows = new_value >= self.max_scroll_y

    def on_focus(self) -> None:
        self._selected = self.calls[-1] if self.calls else None

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (index := offset.y + self.scroll_offset.y) < self._tops[-1]:
            block = self._blocks[bisect_right(self._tops, index) - 1]
            if isinstance(block, CallBlock):
                self.post_message(self.Opened(block))

    def action_select(self, step: int) -> None:
        index = self.calls.index(self._selected) + step if self._selected else -1
        if not 0 <= index < len(self.calls):
            self.scroll_relative(y=step, animate=False)
            return
        self._selected = self.calls[index]
        position = self._positions[self._selected]
        if position + 1 < len(self._tops):
            self.scroll_to_rows(self._tops[position], len(self._rows[position]))
        self.refresh()

    def action_open(self) -> None:
        if self._selected:
            self.post_message(self.Opened(self._selected))

    def _running_call(self) -> CallBlock | None:
        return self.calls[-1] if self.calls and self.calls[-1].end is None else None

    def _append(self, block: TranscriptBlock) -> None:
        self._positions[block] = len(self._blocks)
        self._stale[len(self._blocks)] = None
        self._blocks.append(block)
        self._rows.append([])

    def _has_gap(self, position: int) -> bool:
        return position > 0 and self._blocks[position].needs_gap_after(self._blocks[position - 1])

    def _draw_block(self, position: int) -> None:
        rows = self._blocks[position].rows(self._drawn_width)
        self._rows[position] = [BLANK, *rows] if rows and self._has_gap(position) else rows

    def _stream(self, text: str) -> None:
        self._reply = self._reply or (MarkdownSplitter(), [])
        splitter, shown = self._reply
        chunks = [*splitter.feed(text), splitter.tail]
        if shown:
            self._rewrite(shown[-1], chunks.pop(0).source)
        for chunk in chunks:
            shown.append(chunk)
            self._append(chunk)

    def _rewrite(self, chunk: MarkdownChunk, source: str) -> None:
        chunk.source = source
        self._stale[self._positions[chunk]] = None
