"""The bottom of the screen: the prompt and the status line."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import TextArea

from stella.core.events import Usage
from stella.core.text import one_line, printable
from stella.frontends.tui.choices import ChoiceList
from stella.frontends.tui.commands import COMMANDS, shell_command
from stella.frontends.tui.mentions import completions, mention_of, partial_mention
from stella.frontends.tui.rows import row, truncate
from stella.frontends.tui.updates import BackgroundUsage, SessionStatus

# A dialog waits for this pause in typing, so that a letter meant for the prompt cannot answer it.
_PAUSE_S = 1.0
# The editor lays out every line, so a longer paste is replaced by a placeholder.
_PASTE_LINES, _PASTE_CHARACTERS = 100, 10_000
_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")
_COMPLETIONS = 50
_PLACEHOLDER = "Ask for a change · @file attaches · !command runs · /help"


class PromptInput(TextArea):
    """The text area for prompts, with history, long pastes and completion of commands and paths."""

    @dataclass
    class Submitted(Message):
        """The user sent this text."""

        text: str

    def __init__(self, history: Iterable[str], list_paths: Callable[[], list[str]]) -> None:
        self.menu = ChoiceList(keeps_ends=True)
        super().__init__(highlight_cursor_line=False, placeholder=_PLACEHOLDER)
        self.cursor_blink = False
        self._history = list(history)
        self._pastes: dict[str, str] = {}
        # How far back in the history the text is from, and the unsent text that it replaced.
        self._history_depth, self._draft = 0, ""
        self._typed_at = 0.0
        self._list_paths = list_paths
        # Listed anew for each prompt, once it has an `@`. Empty until the listing ends.
        self._paths: list[str] | None = None
        # The text that the menu stays closed for, since it was recalled or the user pressed Esc.
        self._no_menu_for: str | None = None
        self._has_moved_in_menu = False

    @property
    def is_typing(self) -> bool:
        return bool(self.text) and time.monotonic() - self._typed_at < _PAUSE_S

    def set_text(self, text: str) -> None:
        self._no_menu_for = self.text = self._collapse_paste(text)
        self.move_cursor(self.document.end)

    def close_menu(self) -> None:
        self._no_menu_for = self.text
        self._update_menu()

    def on_text_area_selection_changed(self) -> None:
        self._update_menu()

    def on_text_area_changed(self) -> None:
        self._update_menu()

    def on_blur(self) -> None:
        self.menu.show(())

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
        if key in ("tab", "enter", "up", "down") and self._handle_menu_key(key):
            return True
        if key == "enter" and self._before_cursor().endswith("\\"):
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

    def _before_cursor(self) -> str:
        line, column = self.cursor_location
        return self.document[line][:column]

    def _handle_menu_key(self, key: str) -> bool:
        # Keys that were typed in a burst come before the messages that they cause.
        self._update_menu()
        if not (mention := partial_mention(self._before_cursor())):
            return False
        if not self.menu.labels:
            self._no_menu_for = None if key == "tab" else self._no_menu_for
            self._update_menu()
            return key == "tab"
        if key in ("up", "down"):
            self.menu.move(1 if key == "down" else -1)
            self._has_moved_in_menu = True
        # Enter alone sends the text as it was typed, which may end in a decorator's name.
        elif key == "tab" or self._has_moved_in_menu:
            path, end = self.menu.labels[self.menu.chosen], self.cursor_location
            text = mention_of(path) + ("" if path.endswith("/") else " ")
            self.move_cursor(self.replace(text, (end[0], mention.start), end).end_location)
        else:
            return False
        return True

    def _update_menu(self) -> None:
        mention, matches = partial_mention(self._before_cursor()), []
        if mention and self.text != self._no_menu_for and not shell_command(self.text):
            if self._paths is None:
                self._paths = []
                self.run_worker(self._load_paths(), exclusive=True)
            matches = completions(mention.path, self._paths, _COMPLETIONS)
        self._has_moved_in_menu &= matches == self.menu.labels
        self.menu.show(matches)

    async def _load_paths(self) -> None:
        paths = await asyncio.to_thread(self._list_paths)
        if self._paths is not None:
            self._paths = paths
            self._update_menu()

    def _insert_text(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def _submit(self) -> None:
        text = (self.text + self.suggestion).strip()
        for placeholder, pasted in self._pastes.items():
            text = text.replace(placeholder, pasted)
        # It runs only if it looked like a command. A space keeps it text in the history too.
        if shell_command(text) and not shell_command(self.text):
            text = f" {text}"
        if text:
            if self._history[-1:] != [text]:
                self._history.append(text)
            self._history_depth = 0
            self._draft = self.text = ""
            self._pastes.clear()
            self._paths = None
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


class StatusLine(Widget):
    """Shows the model, its mode, what it has cost, and whether `bash` is confined."""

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

    def show(self, update: SessionStatus | Usage | BackgroundUsage) -> None:
        if isinstance(update, SessionStatus):
            self._status = update
        else:
            cost = (update if isinstance(update, Usage) else update.usage).cost_usd
            self._cost = None if cost is None or self._cost is None else self._cost + cost
        if isinstance(update, Usage):
            self._tokens = update.input_tokens + update.output_tokens
        self.refresh()

    def forget_tokens(self) -> None:
        """The conversation has been replaced, and its size is unknown until the next reply."""
        self._tokens = 0
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        line = self._line(self._status, width) if self._status else row(("Starting…", "dim"))
        return line.adjust_cell_length(width, Style())

    def _line(self, status: SessionStatus, width: int) -> Strip:
        dot = (" · ", "dim")
        cost = "cost unknown" if self._cost is None else f"${self._cost:.4f}"
        if status.backend is None:
            bash = ("bash not confined (no sandbox)", "bold red")
        elif status.confines_all:
            bash = (f"bash confined ({status.backend})", "green")
        else:
            bash = ("bash not confined", "yellow")
        mode = (dot, ("plan mode", "bold magenta")) if status.is_planning else ()
        details = row(*mode, dot, cost, dot, bash)
        model = (one_line(status.model), "cyan") if status.model else ("no model", "bold red")
        line = Strip.join([truncate(row(model), max(width - details.cell_length, 12)), details])
        for extra in [f"{self._tokens:,} tokens"] * bool(self._tokens) + [self._workspace]:
            if (longer := Strip.join([line, row(dot, (extra, "dim"))])).cell_length <= width:
                line = longer
        return line
