"""The dialog, which asks the worker's question in the prompt's place."""

import time
from collections.abc import Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.strip import Strip
from textual.timer import Timer
from textual.widgets import Input, Static

from stella.core.text import one_line
from stella.frontends.tui.choices import ChoiceList
from stella.frontends.tui.rows import RowView, hard_wrap, row
from stella.frontends.tui.updates import DialogRequest

# A letter answers only if no other comes this soon before or after it. If one does, it is typing.
_QUIET_BEFORE_S, _QUIET_AFTER_S = 1.0, 0.3
# Two of border, one of padding and one for the scroll bar.
_EDGE_CELLS = 4


class _DialogBody(RowView, can_focus=True):
    text = ""
    _lines: Sequence[str] = ()

    def row_at(self, index: int) -> Strip:
        return row((self._lines[index], "bold"))

    def on_resize(self) -> None:
        # A dialog that was hidden has no width until after its first frame.
        self._lines = hard_wrap(self.text, self.content_width or self.app.size.width - _EDGE_CELLS)
        self.set_virtual_size(len(self._lines))
        self.call_after_refresh(self._show_scroll_position)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._show_scroll_position()

    def _show_scroll_position(self) -> None:
        top, total = self.scroll_offset.y, len(self._lines)
        shown = f"rows {top + 1:,}-{top + self.size.height:,} of {total:,}: ↑↓ shows the rest"
        dialog = self.query_ancestor(Dialog)
        dialog.border_subtitle = Content(shown if self.display and total > self.size.height else "")


class Dialog(Vertical):
    """Takes a choice by one key, a line of text, or a row of a list that the text filters."""

    class Answered(Message):
        """The user answered, and the dialog has closed."""

    def __init__(self) -> None:
        super().__init__()
        self.request: DialogRequest | None = None
        self._body, self._choices = _DialogBody(), Static(markup=False)
        self.rows, self._text = ChoiceList(), Input(compact=True)
        # The index in the request of each row that is shown.
        self._shown: list[int] = []
        self._typed_at = -_QUIET_BEFORE_S
        self._answer_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self._body, self._choices, self.rows, self._text)

    def open(self, request: DialogRequest) -> None:
        self.request, self.display = request, True
        self.border_title = Content(one_line(request.title))
        self._body.text = _escape_invisible(request.body)
        self._body.display = bool(request.body)
        self._body.on_resize()
        self._body.scroll_to(y=0, animate=False, force=True, immediate=True)
        lines = (
            Content.assemble((f" {key} ", "bold reverse"), " ", one_line(label))
            for key, label in request.choices.items()
        )
        self._choices.update(Content("\n").join(lines))
        self._choices.display, self._text.display = bool(request.choices), not request.choices
        self._text.password, self._text.placeholder = request.is_secret, request.placeholder
        self._filter_rows()
        self.focus_input()

    def focus_input(self) -> None:
        self.screen.set_focus(self._body if self._choices.display else self._text)

    def close(self) -> None:
        self.request, self.display = None, False
        self._text.value = ""
        self._cancel_answer()

    def on_key(self, event: events.Key) -> None:
        if self.rows.labels and event.key in ("up", "down"):
            event.stop()
            self.rows.move(1 if event.key == "down" else -1)
        if not (self.request and self.request.choices and event.is_printable):
            return
        event.stop()
        is_alone = not self._answer_timer and time.monotonic() - self._typed_at >= _QUIET_BEFORE_S
        self._cancel_answer()
        if is_alone and event.key in self.request.choices:
            self._answer_timer = self.set_timer(_QUIET_AFTER_S, lambda: self._answer(event.key))
        else:
            self._typed_at = time.monotonic()

    def on_input_changed(self) -> None:
        self._filter_rows()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not (self.request and self.request.rows):
            self._answer(event.value)
        elif self._shown:
            self._answer(str(self._shown[self.rows.chosen]))

    def _filter_rows(self) -> None:
        rows, words = self.request.rows if self.request else (), self._text.value.casefold().split()
        self._shown = [
            index for index, text in enumerate(rows) if all(x in text.casefold() for x in words)
        ]
        self.rows.show([rows[index] for index in self._shown])

    def _answer(self, answer: str) -> None:
        if self.request:
            self.request.answer.set_result(answer)
            self.close()
            self.post_message(self.Answered())

    def _cancel_answer(self) -> None:
        if self._answer_timer:
            self._answer_timer.stop()
            self._answer_timer = None


def _escape_invisible(text: str) -> str:
    """Escape what a terminal would not show: a zero-width space still changes a command."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text
    )
