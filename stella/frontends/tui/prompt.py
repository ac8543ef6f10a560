"""Where the user types: several lines, paste, history, and completion of slash commands."""

import time
from collections.abc import Iterable

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from stella.core.text import printable

# A question waits for this pause, so that a letter meant for the prompt cannot answer it.
_PAUSE_S = 1.0
# The editor lays out every line, so a longer paste stands in it as a token.
_PASTE_LINES, _PASTE_CHARACTERS = 100, 10_000
_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")


class Prompt(TextArea):
    class Submitted(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self, commands: Iterable[str]) -> None:
        super().__init__(highlight_cursor_line=False, placeholder="Ask for a change, or /help")
        self.cursor_blink = False
        self.sent: list[str] = []
        self._commands = tuple(commands)
        self._pastes: dict[str, str] = {}
        # How far back in the history the text is from, and what was being written before.
        self._back, self._draft = 0, ""
        self._typed_at = 0.0

    @property
    def is_being_typed_in(self) -> bool:
        return bool(self.text) and time.monotonic() - self._typed_at < _PAUSE_S

    def put(self, text: str) -> None:
        self.text = self._shortened(text)
        self.move_cursor(self.document.end)

    def update_suggestion(self) -> None:
        text = self.text
        fits = (name for name in self._commands if text and name.startswith(text))
        self.suggestion = next(fits, "")[len(text) :]

    async def _on_key(self, event: events.Key) -> None:
        self._typed_at = time.monotonic()
        if not self._handle(event.key):
            # Textual runs a binding only after the key has bubbled up, behind letters typed later.
            bindings = self._bindings.key_to_bindings.get(event.key)
            if not (bindings and await self.app.run_action(bindings[0].action, self)):
                return
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self._type(self._shortened(event.text.replace("\r\n", "\n").replace("\r", "\n")))

    def _handle(self, key: str) -> bool:
        cursor = self.cursor_location
        if key == "enter" and self.document[cursor[0]][: cursor[1]].endswith("\\"):
            self.action_delete_left()
            self._type("\n")
        elif key == "enter":
            self._submit()
        elif key in _NEW_LINE_KEYS:
            self._type("\n")
        elif key == "tab" and self.suggestion:
            self._type(self.suggestion)
        elif key == "up" and self.navigator.is_first_wrapped_line(cursor):
            self._recall(self._back + 1)
        elif key == "down" and self.navigator.is_last_wrapped_line(cursor):
            self._recall(self._back - 1)
        elif key == "ctrl+d" and not self.text:
            self.app.exit()
        else:
            return False
        return True

    def _type(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def _submit(self) -> None:
        text = (self.text + self.suggestion).strip()
        for token, pasted in self._pastes.items():
            text = text.replace(token, pasted)
        if text:
            if self.sent[-1:] != [text]:
                self.sent.append(text)
            self._back, self._draft, self.text = 0, "", ""
            self._pastes.clear()
            self.post_message(self.Submitted(text))

    def _recall(self, back: int) -> None:
        if 0 <= back <= len(self.sent):
            if self._back == 0:
                self._draft = self.text
            self._back = back
            self.put(self.sent[-back] if back else self._draft)

    def _shortened(self, text: str) -> str:
        lines = text.count("\n") + 1
        if lines <= _PASTE_LINES and len(text) <= _PASTE_CHARACTERS:
            return printable(text)
        token = f"[paste {len(self._pastes) + 1}: {len(text):,} characters]"
        self._pastes[token] = text
        return token
