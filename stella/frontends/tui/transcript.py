"""The conversation, as blocks that are drawn once and then only looked up."""

import time
from bisect import bisect_right
from itertools import accumulate
from typing import ClassVar

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.strip import Strip

from stella.core import events as stream
from stella.core.text import one_line
from stella.frontends.tui.blocks import Block, Call, Note, Prose
from stella.frontends.tui.markdown import Cutter
from stella.frontends.tui.rows import BLANK, REVERSE, Rows

# Drawing stops after this long and goes on in the next frame, so that keys get their turn.
_DRAWING_S = 0.008


class Transcript(Rows, can_focus=True):
    BINDINGS: ClassVar = [
        Binding("up", "select(-1)"),
        Binding("down", "select(1)"),
        Binding("enter", "open"),
    ]

    class Opened(Message):
        def __init__(self, call: Call) -> None:
            super().__init__()
            self.call = call

    def __init__(self) -> None:
        super().__init__()
        self._drawn_width = 0
        self.clear()

    def clear(self) -> None:
        self.calls: list[Call] = []
        self._blocks: list[Block] = []
        self._places: dict[Block, int] = {}
        self._rows: list[list[Strip]] = []
        self._tops = [0]
        self._stale: dict[int, None] = {}
        self._selected: Call | None = None
        self._follows = True
        # The reply that is streaming in: its cutter, and its blocks so far.
        self._reply: tuple[Cutter, list[Prose]] | None = None

    def add(self, block: Block) -> None:
        self._reply = None
        self._append(block)

    def follow(self) -> None:
        self._follows = True

    def show(self, event: stream.Event) -> None:
        running = self.calls[-1] if self.calls and self.calls[-1].end is None else None
        match event:
            case stream.Text(text=text) if text:
                self._stream(text)
            case stream.ToolStart():
                self.calls.append(Call(event))
                self.add(self.calls[-1])
            case stream.ToolEnd() if running:
                running.end = event
                self._stale[self._places[running]] = None
            case stream.FileChange() if running:
                running.note(event)
            case stream.Retry():
                self._void_reply()
        if note := _note_of(event):
            self.add(note)

    def draw(self) -> None:
        """Draw what changed, the latest first."""
        if self.room <= 0:
            return
        if self.room != self._drawn_width:
            self._drawn_width, self._stale = self.room, dict.fromkeys(range(len(self._blocks)))
        top, follows = self.scroll_offset.y, self._follows
        if self._stale:
            # What is being read stays in place, however the blocks above it change.
            place = bisect_right(self._tops, top) - 1
            within = top - self._tops[place]
            deadline = time.monotonic() + _DRAWING_S
            while self._stale and time.monotonic() < deadline:
                self._draw_block(self._stale.popitem()[0])
            self._tops = [0, *accumulate(map(len, self._rows))]
            self.resize_to(self._tops[-1])
            top = self._tops[place] + within
        if (top := self.max_scroll_y if follows else top) != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)
        self._follows = follows

    def row_at(self, index: int) -> Strip:
        if index >= self._tops[-1]:
            return BLANK
        place = bisect_right(self._tops, index) - 1
        strip = self._rows[place][index - self._tops[place]]
        is_selected = self.has_focus and self._blocks[place] is self._selected
        is_head = is_selected and index == self._tops[place] + self._has_gap(place)
        return strip.apply_style(REVERSE) if is_head else strip

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._follows = new_value >= self.max_scroll_y

    def on_focus(self) -> None:
        self._selected = self.calls[-1] if self.calls else None

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (index := offset.y + self.scroll_offset.y) < self._tops[-1]:
            block = self._blocks[bisect_right(self._tops, index) - 1]
            if isinstance(block, Call):
                self.post_message(self.Opened(block))

    def focus_on_click(self) -> bool:
        return False

    def action_select(self, step: int) -> None:
        index = self.calls.index(self._selected) + step if self._selected else -1
        if not 0 <= index < len(self.calls):
            self.scroll_relative(y=step, animate=False)
            return
        self._selected = self.calls[index]
        place = self._places[self._selected]
        if place + 1 < len(self._tops):
            self.reveal(self._tops[place], len(self._rows[place]))
        self.refresh()

    def action_open(self) -> None:
        if self._selected:
            self.post_message(self.Opened(self._selected))

    def _append(self, block: Block) -> None:
        self._places[block] = len(self._blocks)
        self._stale[len(self._blocks)] = None
        self._blocks.append(block)
        self._rows.append([])

    def _has_gap(self, place: int) -> bool:
        return place > 0 and self._blocks[place].is_apart_from(self._blocks[place - 1])

    def _draw_block(self, place: int) -> None:
        rows = self._blocks[place].rows(self._drawn_width)
        self._rows[place] = [BLANK, *rows] if rows and self._has_gap(place) else rows

    def _stream(self, text: str) -> None:
        cutter, blocks = self._reply = self._reply or (Cutter(), [])
        pieces = [*cutter.feed(text), cutter.tail]
        if blocks:
            blocks[-1].piece = pieces.pop(0)
            self._stale[self._places[blocks[-1]]] = None
        for piece in pieces:
            blocks.append(Prose(piece))
            self._append(blocks[-1])

    def _void_reply(self) -> None:
        for block in self._reply[1] if self._reply else ():
            block.piece = Cutter().tail
            self._stale[self._places[block]] = None


def _note_of(event: stream.Event) -> Note | None:
    match event:
        case stream.Notice(message=message):
            return Note("◆", message, mark_style="magenta")
        case stream.Failure(message=message):
            return Note("✗", message, "red")
        case stream.Denied(call=call, address=address, program=program):
            what = f"{call} to {address or 'the network'} by {program or 'a program'}"
            return Note("! denied:", one_line(what), mark_style="bold red")
        case stream.Retry(reason=reason, delay_s=delay):
            return Note("!", f"trying again in {delay:.1f} s: {reason}", mark_style="yellow")
        case stream.LoopDetected(tools=tools, aborted=False):
            told = f"the model is repeating {', '.join(tools)}, and was told so"
            return Note("!", told, mark_style="yellow")
        case stream.Compaction(tokens_before=before, tokens_after=after):
            return Note("·", f"compacted from about {before:,} tokens to {after:,}", "dim")
    return None
