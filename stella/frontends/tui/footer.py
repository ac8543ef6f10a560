"""The bottom of the screen: the prompt, the dialog that takes its place, and the status line."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.style import Style
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input, Static, TextArea

from stella.core.events import Usage
from stella.core.text import one_line, printable
from stella.frontends.tui.commands import COMMANDS
from stella.frontends.tui.controller import DialogRequest, SessionStatus
from stella.frontends.tui.rows import RowView, hard_wrap, row, truncate

# A dialog waits for this pause in typing, so that a letter meant for the prompt cannot answer it.
_PAUSE_S = 1.0
# The editor lays out every line, so a longer paste is replaced by a placeholder.
_PASTE_LINES, _PASTE_CHARACTERS = 100, 10_000
_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")
# A letter answers only if no other comes this soon before or after it. If one does, it is typing.
_QUIET_BEFORE_S, _QUIET_AFTER_S = 1.0, 0.3
# Two of border, one of padding and one for the scroll bar.
_EDGE_CELLS = 4


class PromptInput(TextArea):
    """The text area for prompts, with history, long pastes and completion of slash commands."""

    @dataclass
    class Submitted(Message):
        """The user sent this text."""

        text: str

    def __init__(self, history: Iterable[str]) -> None:
        super().__init__(highlight_cursor_line=False, placeholder="Ask for a change, or /help")
        self.cursor_blink = False
        self._history = list(history)
        self._pastes: dict[str, str] = {}
        # How far back in the history the text is from, and the unsent text that it replaced.
        self._history_depth, self._draft = 0, ""
        self._typed_at = 0.0

    @property
    def is_typing(self) -> bool:
        return bool(self.text) and time.monotonic() - self._typed_at < _PAUSE_S

    def set_text(self, text: str) -> None:
        self.text = self._collapse_paste(text)
        self.move_cursor(self.document.end)

    def update_suggestion(self) -> None:
        text = self.text
        matches = (name for name in COMMANDS if text and name.startswith(text))
        self.suggestion = next(matches, "")[len(text) :]

    async def on_key(self, event: events.Key) -> None:
        self._typed_at = time.monotonic()
        if not self._handle_own_key(event.key):
            # Textual runs a binding only after the key has bubbled up, behind letters typed later.
            # It has no public way to look up one widget's own bindings.
            bindings = self._bindings.key_to_bindings.get(event.key)
            if not (bindings and await self.app.run_action(bindings[0].action, self)):
                return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self._insert_text(self._collapse_paste(re.sub("\r\n?", "\n", event.text)))

    def _handle_own_key(self, key: str) -> bool:
        cursor = self.cursor_location
        if key == "enter" and self.document[cursor[0]][: cursor[1]].endswith("\\"):
            self.action_delete_left()
            self._insert_text("\n")
        elif key == "enter":
            self._submit()
        elif key in _NEW_LINE_KEYS:
            self._insert_text("\n")
        elif key == "tab" and self.suggestion:
            self._insert_text(self.suggestion)
        elif key == "up" and self.navigator.is_first_wrapped_line(cursor):
            self._recall(self._history_depth + 1)
        elif key == "down" and self.navigator.is_last_wrapped_line(cursor):
            self._recall(self._history_depth - 1)
        elif key == "ctrl+d" and not self.text:
            self.app.exit()
        else:
            return False
        return True

    def _insert_text(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def _submit(self) -> None:
        text = (self.text + self.suggestion).strip()
        for placeholder, pasted in self._pastes.items():
            text = text.replace(placeholder, pasted)
        if text:
            if self._history[-1:] != [text]:
                self._history.append(text)
            self._history_depth = 0
            self._draft = self.text = ""
            self._pastes.clear()
            self.post_message(self.Submitted(text))

    def _recall(self, depth: int) -> None:
        if 0 <= depth <= len(self._history):
            if self._history_depth == 0:
                self._draft = self.text
            self._history_depth = depth
            self.set_text(self._history[-depth] if depth else self._draft)

    def _collapse_paste(self, text: str) -> str:
        lines = text.count("\n") + 1
        if lines <= _PASTE_LINES and len(text) <= _PASTE_CHARACTERS:
            return printable(text)
        placeholder = f"[paste {len(self._pastes) + 1}: {len(text):,} characters]"
        self._pastes[placeholder] = text
        return placeholder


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
        dialog.border_subtitle = Content(shown if total > self.size.height else "")


class Dialog(Vertical):
    """Asks the worker's question in the prompt's place: a choice by one key, or a secret."""

    class Answered(Message):
        """The user answered, and the dialog has closed."""

    def __init__(self) -> None:
        super().__init__()
        self.request: DialogRequest | None = None
        self._body, self._choices = _DialogBody(), Static(markup=False)
        self._secret = Input(password=True, compact=True, placeholder="The key, then Enter")
        self._typed_at = -_QUIET_BEFORE_S
        self._answer_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self._body, self._choices, self._secret)

    def open(self, request: DialogRequest) -> None:
        self.request, self.display = request, True
        self.border_title = Content(one_line(request.title))
        self._body.text = _escape_invisible(request.body)
        self._body.on_resize()
        self._body.scroll_to(y=0, animate=False, force=True, immediate=True)
        lines = (
            Content.assemble((f" {key} ", "bold reverse"), " ", one_line(label))
            for key, label in request.choices.items()
        )
        self._choices.update(Content("\n").join(lines))
        self._choices.display, self._secret.display = bool(request.choices), not request.choices
        self.focus_input()

    def focus_input(self) -> None:
        self.screen.set_focus(self._body if self._choices.display else self._secret)

    def close(self) -> None:
        self.request, self.display = None, False
        self._secret.value = ""
        self._cancel_answer()

    def on_key(self, event: events.Key) -> None:
        if not (self.request and self.request.choices and event.is_printable):
            return
        event.stop()
        is_alone = not self._answer_timer and time.monotonic() - self._typed_at >= _QUIET_BEFORE_S
        self._cancel_answer()
        if is_alone and event.key in self.request.choices:
            self._answer_timer = self.set_timer(_QUIET_AFTER_S, lambda: self._answer(event.key))
        else:
            self._typed_at = time.monotonic()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._answer(event.value)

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


class StatusLine(Widget):
    """Shows the model, what it has cost, and what confines commands."""

    ALLOW_SELECT = False

    def __init__(self, workspace: str) -> None:
        super().__init__()
        self._status: SessionStatus | None = None
        self._workspace = one_line(workspace)
        self._cost: float | None = 0.0
        self._tokens = 0

    @property
    def model(self) -> str | None:
        return self._status.model if self._status else None

    def show(self, update: SessionStatus | Usage) -> None:
        if isinstance(update, SessionStatus):
            self._status = update
        else:
            cost = update.cost_usd
            self._cost = None if cost is None or self._cost is None else self._cost + cost
            self._tokens = update.input_tokens + update.output_tokens
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        line = self._line(self._status, width) if self._status else row(("Starting…", "dim"))
        return line.adjust_cell_length(width, Style())

    def _line(self, status: SessionStatus, width: int) -> Strip:
        dot = (" · ", "dim")
        cost = "cost unknown" if self._cost is None else f"${self._cost:.4f}"
        if status.backend is None:
            sandbox = ("no sandbox", "bold red")
        else:
            confined = "all commands" if status.confines_all else "foundry tools"
            sandbox = (f"sandbox: {status.backend} ({confined})", "none")
        details = row(dot, cost, dot, sandbox)
        model = (one_line(status.model), "cyan") if status.model else ("no model", "bold red")
        line = Strip.join([truncate(row(model), max(width - details.cell_length, 12)), details])
        for extra in [f"{self._tokens:,} tokens"] * bool(self._tokens) + [self._workspace]:
            if (longer := Strip.join([line, row(dot, (extra, "dim"))])).cell_length <= width:
                line = longer
        return line
