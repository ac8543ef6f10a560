"""The screen: it passes what the user asks for to the worker, and shows what comes back."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Sequence
from difflib import get_close_matches
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.content import Content
from textual.widget import Widget

from stella.core.events import Event, FileChange, ToolEnd, Usage
from stella.core.text import one_line
from stella.tui import updates, wording
from stella.tui.blocks import Block, Call, Listing, Note
from stella.tui.driver import Driver
from stella.tui.files import Entry, FilesPanel
from stella.tui.pace import Pace
from stella.tui.pager import Pager
from stella.tui.patches import net_change
from stella.tui.prompt import Prompt
from stella.tui.question import QuestionBox
from stella.tui.session import ChatSession
from stella.tui.status import StatusLine
from stella.tui.transcript import Transcript
from stella.tui.worker import Job, Worker

_FRAME_S = 1 / 30
# A flood of updates is taken a slice at a time, so that keys get their turn.
_READING_S = 0.005
_SECOND_PRESS_S = 2.0
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# `/usr/bin/env is missing` is a task, not a command.
_COMMAND = re.compile(r"/[a-z]*(?=\s|$)")
_JOBS: dict[str, Job] = {
    "/tools": ChatSession.list_tools,
    "/undo": ChatSession.undo_latest,
    "/clear": ChatSession.clear,
}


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

    def __init__(self, worker: Worker) -> None:
        # The terminal's own colours, which suit its background whether that is dark or light.
        super().__init__(Driver, ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.must_quit = False
        self.failure: BaseException | None = None
        self.transcript, self.files, self.pager = Transcript(), FilesPanel(), Pager()
        self.prompt, self.box = Prompt(wording.COMMANDS), QuestionBox()
        self.status = StatusLine(worker.root.name)
        self._main = Horizontal(self.transcript, self.files)
        self._worker = worker
        self._busy_since: float | None = None
        self._is_stopping = False
        self._queued: deque[str] = deque()
        self._question: updates.Question | None = None
        self._paged: Call | Entry | None = None
        self._before_paging: Widget | None = None
        self._quit_by = 0.0
        self._pace = Pace()
        self._captions = ("", "")

    @property
    def is_busy(self) -> bool:
        return self._busy_since is not None

    def compose(self) -> ComposeResult:
        yield from (self._main, self.pager, self.box, self.prompt, self.status)

    def on_mount(self) -> None:
        self.transcript.add(wording.welcome(self._worker.root))
        self._start(ChatSession.prepare)
        self.set_interval(_FRAME_S, self._frame)

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every local variable, keys included."""
        self.failure = self.failure or error
        self._return_code = 1
        self._close_messages_no_wait()

    # From the worker.

    def _frame(self) -> None:
        if self.must_quit:
            self.exit()
        if not self._pace.allows_frame():
            return
        deadline = time.monotonic() + _READING_S
        while self._worker.updates and time.monotonic() < deadline:
            self._take(self._worker.updates.popleft())
        if self._question and not self.prompt.is_being_typed_in:
            self.prompt.display = False
            self.box.ask(self._question)
            self._question = None
        self.transcript.draw()
        self.files.draw()
        if (captions := (self._activity(), self._hints())) != self._captions:
            self._captions = captions
            self.prompt.border_title, self.prompt.border_subtitle = map(Content, captions)

    def _take(self, update: updates.Update) -> None:
        match update:
            case updates.Setup() | Usage():
                self.status.show(update)
            case FileChange():
                self.files.add(update)
                self.transcript.show(update)
            case ToolEnd() if isinstance(self._paged, Call) and self._paged.end is None:
                self.transcript.show(update)
                self.pager.show_call(self._paged)
            case Event():
                self.transcript.show(update)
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
            self._add(*wording.ending(finished.summary, was_interrupted=self._is_stopping))
        self._busy_since, self._is_stopping, self._question = None, False, None
        if self.box.question:
            self.box.withdraw()
            self.on_question_box_answered()
        while self._queued and not self.is_busy:
            self._send(self._queued.popleft())

    def _activity(self) -> str:
        if self._busy_since is None:
            return "Ctrl+C again quits" if time.monotonic() < self._quit_by else ""
        elapsed = time.monotonic() - self._busy_since
        doing = "Stopping" if self._is_stopping else "Working"
        doing = "A question waits for a pause in your typing" if self._question else doing
        queued = (
            f" · {len(self._queued)} queued: {one_line(self._queued[0], 30)}"
            if self._queued
            else ""
        )
        return f"{_SPINNER[int(elapsed * 8) % len(_SPINNER)]} {doing} {elapsed:.0f}s{queued}"

    def _hints(self) -> str:
        if self._paged:
            kind = "file" if isinstance(self._paged, Entry) else "call"
            return f"↑↓←→ scroll · [ ] other {kind}s · Esc close"
        if self.focused in (self.files, self.transcript):
            return "↑↓ choose · Enter open · Tab next · Esc back"
        hints = ["Esc interrupt" if self.is_busy else "Enter send · Ctrl+J new line"]
        hints += ["Ctrl+F diff"] * bool(self.files.selected)
        return " · ".join(hints + ["Ctrl+O output"] * bool(self.transcript.calls))

    # From the user.

    def on_prompt_submitted(self, message: Prompt.Submitted) -> None:
        self._close_pager()
        self.transcript.follow()
        if self.is_busy and message.text not in ("/help", "/files", "/quit"):
            self._queued.append(message.text)
        else:
            self._send(message.text)

    def _send(self, text: str) -> None:
        name, *words = text.split()
        if text != "/files":
            self._echo(text)
        if not _COMMAND.match(text):
            self._start(lambda session: session.turn(text))
        elif name not in wording.COMMANDS:
            near = get_close_matches(name, wording.COMMANDS, 1) or ["/help"]
            self._add(Note("✗", f"there is no command {name}; try {near[0]}", "red"))
        elif len(words) > (2 if name == "/model" else 0):
            takes = "a name, and perhaps a URL" if name == "/model" else "no arguments"
            self._add(Note("✗", f"{name} takes {takes}", "red"))
        else:
            self._command(name, words)

    def _command(self, name: str, words: list[str]) -> None:
        if name in _JOBS:
            self._start(_JOBS[name])
        elif name == "/model" and words:
            self._start(lambda session: session.switch_model(*words))
        elif name == "/model":
            self._add(*wording.model_blocks(self.status.model))
        elif name == "/help":
            self._add(*wording.help_blocks())
        elif name == "/files":
            self.files.display = True
            self.files.focus()
        else:
            self.exit()

    def _start(self, job: Job) -> None:
        self._busy_since = time.monotonic()
        self._worker.start(job)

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
        if self._paged:
            self._close_pager()
        elif self.focused in (self.files, self.transcript):
            self._focus_home()
        else:
            self._interrupt()

    def action_stop(self) -> None:
        if self.is_busy:
            self._interrupt()
        elif self.prompt.text:
            self.prompt.clear()
        elif time.monotonic() < self._quit_by:
            self.exit()
        else:
            self._quit_by = time.monotonic() + _SECOND_PRESS_S

    def _interrupt(self) -> None:
        if self.is_busy:
            self._is_stopping = True
            self._worker.interrupt()
        if self._queued:
            # They were written for a turn that went on, so they come back to be looked at.
            self.prompt.put("\n".join([*self._queued, self.prompt.text]).strip())
            self._queued.clear()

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
            self.screen.set_focus(self.pager if self._paged else self.prompt)

    # The pager.

    def action_latest_diff(self) -> None:
        if self.files.selected:
            self._page(self.files.selected)

    def action_latest_call(self) -> None:
        if self.transcript.calls:
            self._page(self.transcript.calls[-1])

    def on_files_panel_opened(self, message: FilesPanel.Opened) -> None:
        self._page(message.entry)

    def on_transcript_opened(self, message: Transcript.Opened) -> None:
        self._page(message.call)

    def on_pager_stepped(self, message: Pager.Stepped) -> None:
        if self._paged:
            among: Sequence[Call | Entry] = (
                self.files.entries if isinstance(self._paged, Entry) else self.transcript.calls
            )
            if self._paged in among:
                self._page(among[(among.index(self._paged) + message.step) % len(among)])

    def _page(self, subject: Call | Entry) -> None:
        if self._paged is None:
            self._before_paging = self.focused
        self._paged, self._main.display, self.pager.display = subject, False, True
        self.screen.set_focus(self.pager)
        if isinstance(subject, Call):
            self.pager.show_call(subject)
        else:
            self.pager.show_file(subject.path, self.files.touches_of(subject.path), "Comparing…")
            self.run_worker(self._compare(subject), exclusive=True)

    async def _compare(self, entry: Entry) -> None:
        root, run_ids = self._worker.root, tuple(self._worker.run_ids)
        change = await asyncio.to_thread(net_change, root, run_ids, entry.path)
        if self._paged is entry:
            self.pager.show_file(entry.path, self.files.touches_of(entry.path), change)

    def _close_pager(self) -> None:
        if self._paged:
            self._paged, self._main.display, self.pager.display = None, True, False
            if self._before_paging in (self.files, self.transcript) and not self.box.question:
                self.screen.set_focus(self._before_paging)
            else:
                self._focus_home()
