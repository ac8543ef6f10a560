"""The chat's screen: it turns the user's input into jobs, and the controller's updates into rows.

Every timer and message handler belongs to the screen or to a widget, never to the app. Textual
stops those before it removes their widgets, whereas the app's can run when no screen is left.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widget import Widget

from stella.core import __version__
from stella.core.errors import UsageError
from stella.core.events import Compaction, Event, Failure, FileChange, ToolEnd, ToolStart, Usage
from stella.core.report import Summary
from stella.core.text import one_line
from stella.frontends.tui import blocks
from stella.frontends.tui.blocks import CallBlock, TextBlock, TranscriptBlock
from stella.frontends.tui.commands import help_blocks, model_blocks, parse_command, shell_command
from stella.frontends.tui.controller import ChatController
from stella.frontends.tui.dialog import Dialog
from stella.frontends.tui.files import FilesPanel, TouchedFile
from stella.frontends.tui.footer import PromptInput, StatusLine
from stella.frontends.tui.pager import ChatDiff, Pager, PagerSubject
from stella.frontends.tui.rows import RowView
from stella.frontends.tui.transcript import Transcript
from stella.frontends.tui.updates import (
    BackgroundUsage,
    ConversationCleared,
    DialogRequest,
    JobFinished,
    SessionStatus,
    Update,
)

_FRAME_S = 1 / 30
# A frame applies updates for this long at most, so that a flood does not keep keys waiting.
_UPDATES_S = 0.005
# The share of the time that may go on frames, and how long one may be put off to keep to that.
_BUSY_SHARE, _MAX_FRAME_DELAY_S = 0.35, 0.25
_SECOND_PRESS_S = 2.0
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class _FrameLimiter:
    """Leaves the screen's thread idle between frames, so that a key never queues behind several."""

    def __init__(self) -> None:
        self._started = self._cpu = 0.0

    def allows_frame(self) -> bool:
        # A frame's cost is the thread's CPU time since it started, so Textual's painting counts.
        now, cpu = time.monotonic(), time.thread_time()
        if now - self._started < min((cpu - self._cpu) / _BUSY_SHARE, _MAX_FRAME_DELAY_S):
            return False
        self._started, self._cpu = now, cpu
        return True


class ChatScreen(Screen[None]):
    """The transcript beside the files panel, or the pager in their place, above the footer."""

    AUTO_FOCUS = "PromptInput"
    BINDINGS: ClassVar = [
        Binding("escape", "escape", priority=True),
        Binding("ctrl+c", "stop", priority=True),
        Binding("ctrl+q", "app.quit", priority=True),
        Binding("ctrl+f", "latest_diff", priority=True),
        Binding("ctrl+o", "latest_call", priority=True),
        Binding("ctrl+t", "toggle_panel", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(
        self, controller: ChatController, on_crash: Callable[[BaseException], None]
    ) -> None:
        super().__init__()
        # Set by a signal handler, which cannot safely do more.
        self.must_quit = False
        self.transcript, self.files = Transcript(), FilesPanel()
        self.pager = Pager(self.files, controller.store_location, controller.run_ids)
        self.prompt = PromptInput(controller.history, controller.paths_to_complete)
        self.dialog = Dialog()
        self.status = StatusLine(controller.root.name)
        self._controller, self._report_crash = controller, on_crash
        self._panes = Horizontal(self.transcript, self.files)
        self._focus_before_pager: Widget | None = None
        self._job_started: float | None = None
        self._is_stopping = self._is_users_command = False
        self._queued_prompts: deque[str] = deque(controller.first_prompts)
        self._waiting_dialog: DialogRequest | None = None
        self._quit_deadline = 0.0
        self._limiter = _FrameLimiter()
        self._captions = ("", "")

    @property
    def is_busy(self) -> bool:
        return self._job_started is not None

    def compose(self) -> ComposeResult:
        yield from (Vertical(self._panes, self.pager), self.dialog)
        yield from (self.prompt.menu, self.prompt, self.status)

    def on_mount(self) -> None:
        root, home = self._controller.root, os.path.expanduser("~")
        shown = Path("~", root.relative_to(home)) if root.is_relative_to(home) else root
        self.transcript.add(TextBlock(f"Stella {__version__}", f"in {shown}", "dim", "bold"))
        self._start_job(self._controller.prepare)
        self.set_interval(_FRAME_S, self._draw_frame)

    def on_unmount(self) -> None:
        self._controller.stop_listing()

    # From the controller.

    def _draw_frame(self) -> None:
        if self.must_quit:
            self.app.exit()
        if not self._limiter.allows_frame():
            return
        deadline = time.monotonic() + _UPDATES_S
        while self._controller.updates and time.monotonic() < deadline:
            self._apply(self._controller.updates.popleft())
        if self._waiting_dialog and not self.prompt.is_typing:
            self.prompt.display = False
            self.dialog.open(self._waiting_dialog)
            self._waiting_dialog = None
        # With updates still waiting, the output could be that of a later call.
        if not self._controller.updates:
            self.transcript.show_output(self._controller.live_output())
        self.transcript.draw()
        self.files.draw()
        if (captions := (self._activity(), self._key_hints())) != self._captions:
            self._captions = captions
            self.prompt.border_title, self.prompt.border_subtitle = map(Content, captions)

    def _apply(self, update: Update) -> None:
        match update:
            case SessionStatus() | Usage() | BackgroundUsage():
                self.status.show(update)
            case Event():
                self._show_event(update)
            case TranscriptBlock():
                self.transcript.add(update)
            case DialogRequest():
                self._waiting_dialog = update
            case ConversationCleared():
                self.transcript.clear()
                self.status.forget_tokens()
            case JobFinished(crash=BaseException() as crash):
                self._report_crash(crash)
            case JobFinished(summary=summary):
                self._finish_job(summary)

    def _show_event(self, event: Event) -> None:
        paged = self.pager.subject
        running = paged if isinstance(paged, CallBlock) and paged.end is None else None
        if isinstance(event, FileChange):
            self.files.add(event)
        elif isinstance(event, Compaction):
            self.status.forget_tokens()
        self.transcript.show(event)
        if isinstance(event, ToolStart):
            self.transcript.calls[-1].is_users_own = self._is_users_command
        if running and isinstance(event, ToolEnd):
            self.pager.show(running)

    def _finish_job(self, summary: Summary | None) -> None:
        if summary:
            self.transcript.add(*blocks.summary_blocks(summary, was_interrupted=self._is_stopping))
        self._job_started = self._waiting_dialog = None
        self._is_stopping = self._is_users_command = False
        if self.dialog.request:
            self.dialog.close()
            self.on_dialog_answered()
        while self._queued_prompts and not self.is_busy:
            self._send(self._queued_prompts.popleft())

    def _activity(self) -> str:
        if self._job_started is None:
            return "Ctrl+C again quits" if time.monotonic() < self._quit_deadline else ""
        elapsed = time.monotonic() - self._job_started
        state = "Stopping" if self._is_stopping else "Working"
        state = "A question waits for a pause in your typing" if self._waiting_dialog else state
        caption = f"{_SPINNER[int(elapsed * 8) % len(_SPINNER)]} {state} {elapsed:.0f}s"
        if queued := self._queued_prompts:
            caption += f" · {len(queued)} queued: {one_line(queued[0], 30)}"
        return caption

    def _key_hints(self) -> str:
        if isinstance(self.pager.subject, ChatDiff):
            return "↑↓←→ scroll · Esc close"
        if self.pager.subject:
            kind = "file" if isinstance(self.pager.subject, TouchedFile) else "call"
            return f"↑↓←→ scroll · [ ] other {kind}s · Esc close"
        if self.focused in (self.files, self.transcript):
            return "↑↓ choose · Enter open · Tab next · Esc back"
        if self.prompt.menu.labels:
            return "Tab complete · ↑↓ choose · Esc close"
        if shell_command(self.prompt.text):
            return "Enter runs this as a shell command"
        hints = ["Esc interrupt" if self.is_busy else "Enter send · Ctrl+J new line"]
        hints += ["Ctrl+F diff"] * bool(self.files.selected)
        return " · ".join(hints + ["Ctrl+O output"] * bool(self.transcript.calls))

    # From the user.

    def on_prompt_input_submitted(self, message: PromptInput.Submitted) -> None:
        self._close_pager()
        self.transcript.follow()
        if message.text == "/files":
            self.files.display = True
            self.files.focus()
        elif message.text == "/diff":
            self._open_pager(ChatDiff())
        elif message.text == "/quit":
            self.app.exit()
        elif self.is_busy and message.text != "/help":
            self._queued_prompts.append(message.text)
        else:
            self._send(message.text)

    def _send(self, text: str) -> None:
        controller = self._controller
        self.transcript.add(blocks.user_block(text))
        if command := shell_command(text):
            self._is_users_command = True
            self._start_job(lambda: controller.run_command(command))
            return
        try:
            words = parse_command(text)
        except UsageError as error:
            self.transcript.show(Failure(str(error)))
            return
        jobs: dict[str, Callable[[], Summary | None]] = {
            "/plan": controller.toggle_planning,
            "/tools": controller.list_tools,
            "/undo": controller.undo_latest,
            "/compact": controller.compact,
            "/clear": controller.clear,
            "/resume": controller.choose_conversation,
        }
        match words:
            case ["/help"]:
                self.transcript.add(*help_blocks())
            case ["/model"]:
                self.transcript.add(*model_blocks(self.status.model))
            case ["/model", *arguments]:
                self._start_job(lambda: controller.switch_model(*arguments))
            case [name]:
                self._start_job(jobs[name])
            case []:
                self._start_job(lambda: controller.turn(text))

    def _start_job(self, job: Callable[[], Summary | None]) -> None:
        self._job_started = time.monotonic()
        self._controller.start(job)

    def on_dialog_answered(self) -> None:
        if not self.dialog.request:
            self.prompt.display = True
            self._focus_default()

    def on_text_selected(self) -> None:
        if text := self.get_selected_text():
            self.app.copy_to_clipboard(text)

    def action_escape(self) -> None:
        if self.pager.subject:
            self._close_pager()
        elif self.prompt.menu.labels:
            self.prompt.close_menu()
        elif self.focused in (self.files, self.transcript):
            self._focus_default()
        else:
            self._interrupt()

    def action_stop(self) -> None:
        if self.is_busy:
            self._interrupt()
        elif self.prompt.text:
            self.prompt.clear()
        elif time.monotonic() < self._quit_deadline:
            self.app.exit()
        else:
            self._quit_deadline = time.monotonic() + _SECOND_PRESS_S

    def _interrupt(self) -> None:
        if self.is_busy:
            self._is_stopping = True
            self._controller.interrupt()
        if self._queued_prompts:
            # They assumed that the turn would finish, so the user gets them back to edit.
            texts = [*self._queued_prompts, *filter(None, [self.prompt.text])]
            # A command must not take the prompts after it for more of its lines.
            space = " " if len(texts) > 1 and shell_command(texts[0]) else ""
            self.prompt.set_text(space + "\n".join(texts).rstrip())
            self._queued_prompts.clear()

    def action_toggle_panel(self) -> None:
        self.files.display = not self.files.display

    def action_page(self, direction: int) -> None:
        if self.focused is self.files:
            self.files.action_select(direction * self.files.size.height)
            return
        if self.dialog.request and self.dialog.request.rows:
            self.dialog.rows.move(direction * self.dialog.rows.size.height)
            return
        view = self.focused if self.focused and self.focused is not self.prompt else self.transcript
        rows = direction * max(view.size.height - 1, 1)
        view.scroll_relative(y=rows, animate=False, force=True, immediate=True)

    def _focus_default(self) -> None:
        if self.dialog.request:
            self.dialog.focus_input()
        else:
            self.set_focus(self.pager if self.pager.subject else self.prompt)

    # The pager.

    def on_row_view_opened(self, message: RowView.Opened) -> None:
        self._open_pager(message.subject)

    def action_latest_diff(self) -> None:
        if self.files.selected:
            self._open_pager(self.files.selected)

    def action_latest_call(self) -> None:
        if self.transcript.calls:
            self._open_pager(self.transcript.calls[-1])

    def action_step_pager(self, step: int) -> None:
        paged = self.pager.subject
        siblings: Sequence[PagerSubject] = (
            self.files.entries if isinstance(paged, TouchedFile) else self.transcript.calls
        )
        if paged and paged in siblings:
            self._open_pager(siblings[(siblings.index(paged) + step) % len(siblings)])

    def _open_pager(self, subject: PagerSubject) -> None:
        if self.pager.subject is None:
            self._focus_before_pager = self.focused
        self._panes.display, self.pager.display = False, True
        self.set_focus(self.pager)
        self.pager.show(subject)

    def _close_pager(self) -> None:
        if self.pager.subject:
            self.pager.subject = None
            self._panes.display, self.pager.display = True, False
            if self._focus_before_pager in self._panes.children and not self.dialog.request:
                self.set_focus(self._focus_before_pager)
            else:
                self._focus_default()
