"""The screen: it passes what the user asks for to the worker, and shows what comes back."""

import time
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.content import Content

from stella.core.events import Event, Usage
from stella.frontends.tui import updates, wording
from stella.frontends.tui.activity import Activity
from stella.frontends.tui.blocks import Block, Listing, Note
from stella.frontends.tui.commands import interpret
from stella.frontends.tui.controller import Action, ChatController
from stella.frontends.tui.driver import Driver
from stella.frontends.tui.files import Entry
from stella.frontends.tui.pace import Pace
from stella.frontends.tui.panes import Panes
from stella.frontends.tui.prompt import Prompt
from stella.frontends.tui.question import QuestionBox
from stella.frontends.tui.status import StatusLine

_FRAME_S = 1 / 30
# A flood of updates is taken a slice at a time, so that keys get their turn.
_READING_S = 0.005
_SECOND_PRESS_S = 2.0


class ChatApp(App[None], inherit_bindings=False):
    TITLE = "Stella"
    CSS_PATH = "chat.tcss"
    AUTO_FOCUS = "Prompt"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar = [
        Binding("escape", "escape", priority=True),
        Binding("ctrl+c", "stop", priority=True),
        Binding("ctrl+q", "quit", priority=True),
        Binding("ctrl+f", "latest_diff", priority=True),
        Binding("ctrl+o", "latest_call", priority=True),
        Binding("ctrl+t", "toggle_panel", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, controller: ChatController) -> None:
        # The terminal's own colours, which suit its background whether that is dark or light.
        super().__init__(Driver, ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.must_quit = False
        self.failure: BaseException | None = None
        self.panes = Panes(controller.root, controller.run_ids)
        self.transcript, self.files = self.panes.transcript, self.panes.files
        self.prompt, self.box = Prompt(wording.COMMANDS), QuestionBox()
        self.status = StatusLine(controller.root.name)
        self.activity = Activity()
        self._controller = controller
        self._question: updates.Question | None = None
        self._quit_by = 0.0
        self._pace = Pace()
        self._captions = ("", "")

    def compose(self) -> ComposeResult:
        yield from (self.panes, self.box, self.prompt, self.status)

    def on_mount(self) -> None:
        self.transcript.add(wording.welcome(self._controller.root))
        self._start(ChatController.prepare)
        self.set_interval(_FRAME_S, self._frame)

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every local variable, keys included."""
        self.failure = self.failure or error
        self._return_code = 1
        self._close_messages_no_wait()

    # From the controller.

    def _frame(self) -> None:
        if self.must_quit:
            self.exit()
        if not self._pace.allows_frame():
            return
        deadline = time.monotonic() + _READING_S
        while self._controller.updates and time.monotonic() < deadline:
            self._take(self._controller.updates.popleft())
        if self._question and not self.prompt.is_being_typed_in:
            self.prompt.display = False
            self.box.ask(self._question)
            self._question = None
        self.panes.draw()
        if (captions := (self._title(), self._hints())) != self._captions:
            self._captions = captions
            self.prompt.border_title, self.prompt.border_subtitle = map(Content, captions)

    def _take(self, update: updates.Update) -> None:
        match update:
            case updates.Setup() | Usage():
                self.status.show(update)
            case Event():
                self.panes.show(update)
            case updates.Question():
                self._question = update
            case updates.History(tasks=tasks):
                self.prompt.sent[:0] = tasks
            case updates.Finished():
                self._finish(update)
            case updates.Crashed(error=error):
                self.failure = error
                self.exit()
            case _:
                self._tell(update)

    def _tell(self, update: updates.Update) -> None:
        match update:
            case updates.NoModel():
                self._add(*wording.model_blocks(None))
            case updates.Asked(text=text):
                self._echo(text)
            case updates.Said(text=text):
                self._add(Note("", text))
            case updates.Listed(title=title, rows=rows):
                self._add(Listing(title, rows))
            case updates.Cleared():
                self.transcript.clear()
                self._add(Note("·", "A new conversation. The files stay as they are.", "dim"))

    def _finish(self, finished: updates.Finished) -> None:
        if finished.summary:
            self._add(*wording.ending(finished.summary, was_interrupted=self.activity.is_stopping))
        self.activity.end()
        self._question = None
        if self.box.question:
            self.box.withdraw()
            self.on_question_box_answered()
        while self.activity.queued and not self.activity.is_busy:
            self._send(self.activity.queued.popleft())

    def _title(self) -> str:
        idle = "Ctrl+C again quits" if time.monotonic() < self._quit_by else ""
        return self.activity.caption(has_question=bool(self._question)) or idle

    def _hints(self) -> str:
        if self.panes.paged:
            kind = "file" if isinstance(self.panes.paged, Entry) else "call"
            return f"↑↓←→ scroll · [ ] other {kind}s · Esc close"
        if self.focused in (self.files, self.transcript):
            return "↑↓ choose · Enter open · Tab next · Esc back"
        hints = ["Esc interrupt" if self.activity.is_busy else "Enter send · Ctrl+J new line"]
        hints += ["Ctrl+F diff"] * bool(self.files.selected)
        return " · ".join(hints + ["Ctrl+O output"] * bool(self.transcript.calls))

    # From the user.

    def on_prompt_submitted(self, message: Prompt.Submitted) -> None:
        self._close_pager()
        self.transcript.follow()
        if self.activity.is_busy and message.text not in ("/help", "/files", "/quit"):
            self.activity.queued.append(message.text)
        else:
            self._send(message.text)

    def _send(self, text: str) -> None:
        if text == "/files":
            self.files.display = True
            self.files.focus()
        elif text == "/quit":
            self.exit()
        else:
            self._echo(text)
            if isinstance(asked := interpret(text, self.status.model), list):
                self._add(*asked)
            else:
                self._start(asked)

    def _start(self, job: Action) -> None:
        self.activity.begin()
        self._controller.start(job)

    def _add(self, *blocks: Block) -> None:
        for block in blocks:
            self.transcript.add(block)

    def _echo(self, text: str) -> None:
        self._add(Note(">", text, "bold", mark_style="bold cyan"))

    def on_question_box_answered(self) -> None:
        if not self.box.question:
            self.prompt.display = True
            self._focus_home()

    def on_text_selected(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)

    def action_escape(self) -> None:
        if self.panes.paged:
            self._close_pager()
        elif self.focused in (self.files, self.transcript):
            self._focus_home()
        else:
            self._interrupt()

    def action_stop(self) -> None:
        if self.activity.is_busy:
            self._interrupt()
        elif self.prompt.text:
            self.prompt.clear()
        elif time.monotonic() < self._quit_by:
            self.exit()
        else:
            self._quit_by = time.monotonic() + _SECOND_PRESS_S

    def _interrupt(self) -> None:
        if self.activity.is_busy:
            self.activity.is_stopping = True
            self._controller.interrupt()
        if self.activity.queued:
            # They were written for a turn that went on, so they come back to be looked at.
            self.prompt.put("\n".join([*self.activity.queued, self.prompt.text]).strip())
            self.activity.queued.clear()

    def action_toggle_panel(self) -> None:
        self.files.display = not self.files.display

    def action_page(self, direction: int) -> None:
        if self.focused is self.files:
            self.files.action_select(direction * self.files.size.height)
            return
        view = self.focused if self.focused and self.focused is not self.prompt else self.transcript
        rows = direction * max(view.size.height - 1, 1)
        view.scroll_relative(y=rows, animate=False, force=True, immediate=True)

    def _focus_home(self) -> None:
        if self.box.question:
            self.box.take_focus()
        else:
            self.screen.set_focus(self.panes.pager if self.panes.paged else self.prompt)

    def action_latest_diff(self) -> None:
        if self.files.selected:
            self.panes.open_pager(self.files.selected)

    def action_latest_call(self) -> None:
        if self.transcript.calls:
            self.panes.open_pager(self.transcript.calls[-1])

    def _close_pager(self) -> None:
        if self.panes.paged:
            opener = self.panes.close_pager()
            if opener and not self.box.question:
                self.screen.set_focus(opener)
            else:
                self._focus_home()
