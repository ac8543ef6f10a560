"""A question from the worker, in the prompt's place, with all that it is about."""

import time

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.strip import Strip
from textual.timer import Timer
from textual.widgets import Input, Static

from stella.core.text import one_line
from stella.frontends.tui.rows import Rows, folded, row
from stella.frontends.tui.updates import Question

# A letter answers only if no other comes this soon before or after it. If one does, it is typing.
_QUIET_BEFORE_S, _QUIET_AFTER_S = 1.0, 0.3
# Two of border, one of padding and one for the scroll bar.
_EDGE_COLUMNS = 4


class _Body(Rows, can_focus=True):
    text = ""
    _lines: tuple[str, ...] = ()

    def row_at(self, index: int) -> Strip:
        return row((self._lines[index], "bold"))

    def on_resize(self) -> None:
        # A box that was hidden has no width until after its first frame.
        self._lines = tuple(folded(self.text, self.room or self.app.size.width - _EDGE_COLUMNS))
        self.resize_to(len(self._lines))
        self.call_after_refresh(self._tell_what_is_hidden)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._tell_what_is_hidden()

    def _tell_what_is_hidden(self) -> None:
        top, total = self.scroll_offset.y, len(self._lines)
        shown = f"rows {top + 1:,}-{top + self.size.height:,} of {total:,}: ↑↓ shows the rest"
        box = self.query_ancestor(QuestionBox)
        box.border_subtitle = Content(shown if total > self.size.height else "")


class QuestionBox(Vertical):
    class Answered(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self._body, self._choices = _Body(), Static(markup=False)
        self._secret = Input(password=True, compact=True, placeholder="The key, then Enter")
        self._typed_at = -_QUIET_BEFORE_S
        self._pending: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self._body, self._choices, self._secret)

    def ask(self, question: Question) -> None:
        self.question, self.display = question, True
        self.border_title = Content(one_line(question.title))
        self._body.text = _spelled(question.body)
        self._body.on_resize()
        self._body.scroll_to(y=0, animate=False, force=True, immediate=True)
        lines = (
            Content.assemble((f" {choice.key} ", "bold reverse"), " ", one_line(choice.label))
            for choice in question.choices
        )
        self._choices.update(Content("\n").join(lines))
        self._choices.display, self._secret.display = bool(question.choices), not question.choices
        self.take_focus()

    def take_focus(self) -> None:
        self.screen.set_focus(self._body if self._choices.display else self._secret)

    def withdraw(self) -> None:
        self.question, self.display, self._secret.value = None, False, ""
        self._drop_pending()

    def on_key(self, event: events.Key) -> None:
        if not (self.question and self.question.choices and event.is_printable):
            return
        event.stop()
        is_alone = not self._pending and time.monotonic() - self._typed_at >= _QUIET_BEFORE_S
        self._drop_pending()
        if is_alone and any(event.key == choice.key for choice in self.question.choices):
            self._pending = self.set_timer(_QUIET_AFTER_S, lambda: self._answer(event.key))
        else:
            self._typed_at = time.monotonic()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._answer(event.value)

    def _answer(self, answer: str) -> None:
        if self.question:
            self.question.answer.set_result(answer)
            self.withdraw()
            self.post_message(self.Answered())

    def _drop_pending(self) -> None:
        if self._pending:
            self._pending.stop()
            self._pending = None


def _spelled(text: str) -> str:
    """What a terminal would not show, such as a zero-width space, still changes a command."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text
    )
