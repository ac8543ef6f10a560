"""One thing at full size: a file's touches and diff, or a tool call's input and output."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.strip import Strip

from stella.core.events import FileChange
from stella.core.text import one_line, printable
from stella.frontends.tui.blocks import Call
from stella.frontends.tui.files import LETTER_STYLES
from stella.frontends.tui.patches import Patch
from stella.frontends.tui.rows import BLANK, Rows, counts, folded, row

_REASON_CHARACTERS = 400
_LINE_BYTES = 4000
_STYLES = {b"+": "green", b"-": "red", b"@": "cyan", b"\\": "dim"}


class Pager(Rows, can_focus=True):
    BINDINGS: ClassVar = [
        Binding("q", "app.escape"),
        Binding("space", "page_down"),
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("left", "pan(-20)"),
        Binding("right", "pan(20)"),
        Binding("left_square_bracket", "step(-1)"),
        Binding("right_square_bracket", "step(1)"),
    ]

    class Stepped(Message):
        def __init__(self, step: int) -> None:
            super().__init__()
            self.step = step

    def __init__(self) -> None:
        super().__init__()
        self._lay_out: Callable[[int], Sequence[Strip | tuple[str, str]]] = lambda _width: []
        self._head: Sequence[Strip | tuple[str, str]] = []
        self._patch: Patch | None = None
        self._widest = 0

    def show_call(self, call: Call) -> None:
        self._show(call.title, call.whole, None)

    def show_file(self, path: str, touches: Sequence[FileChange], change: Patch | str) -> None:
        def lay_out(width: int) -> list[Strip]:
            rows = [each for touch in touches for each in _touch_rows(touch, width)]
            remark = folded(change, width) if isinstance(change, str) else []
            return [*rows, BLANK, *(row((line, "dim")) for line in remark)]

        self._show(one_line(path), lay_out, None if isinstance(change, str) else change)

    def row_at(self, index: int) -> Strip:
        if index < len(self._head):
            line = self._head[index]
            return line if isinstance(line, Strip) else row(line)
        assert self._patch is not None
        shown = self._patch[index - len(self._head)]
        text = printable(shown.text[:_LINE_BYTES].decode(errors="surrogateescape"))
        cut = len(shown.text) - _LINE_BYTES
        strip = row(
            (f"{shown.number or '':>{len(str(self._patch.last_number))}} ", "dim"),
            (text[:1] + text[1:].expandtabs(4), _STYLES.get(shown.text[:1], "none")),
            (f"… {cut:,} more bytes" if cut > 0 else "", "dim"),
        )
        self._widest = max(self._widest, strip.cell_length)
        return strip

    def on_resize(self) -> None:
        self._head = self._lay_out(self.room)
        self.resize_to(len(self._head) + len(self._patch or ()))

    def action_pan(self, step: int) -> None:
        # The widest line is known only of those that have been in view.
        self.resize_to(self.virtual_size.height, self._widest)
        self.scroll_to(x=self.scroll_x + step, animate=False, force=True, immediate=True)

    def action_step(self, step: int) -> None:
        self.post_message(self.Stepped(step))

    def _show(
        self,
        title: str,
        lay_out: Callable[[int], Sequence[Strip | tuple[str, str]]],
        patch: Patch | None,
    ) -> None:
        self.border_title = Content(title)
        self._lay_out, self._patch, self._widest = lay_out, patch, 0
        self.on_resize()
        self.scroll_to(0, 0, animate=False, force=True, immediate=True)


def _touch_rows(touch: FileChange, width: int) -> list[Strip]:
    figures = () if touch.event == "R" else (*counts(touch.lines_added, touch.lines_removed), " ")
    lead = row((touch.event, LETTER_STYLES[touch.event]), " ", *figures).extend_cell_length(12)
    reason = ("$ " if touch.source == "shell" else "") + one_line(touch.reason, _REASON_CHARACTERS)
    indent = row(" " * lead.cell_length)
    lines = folded(reason, width - lead.cell_length)
    return [Strip.join([indent if at else lead, row(line)]) for at, line in enumerate(lines)]
