"""The chat's side of a session: turns, approvals, and the work behind each slash command.

Jobs run on the worker's thread. The screen starts them, and reads `updates` for what happened.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import ExitStack
from itertools import islice
from typing import Any

from stella.chat_session import ChatSession
from stella.config.locations import with_state_dir
from stella.config.settings import ModelSettings
from stella.core import log
from stella.core.errors import Interrupted, NotAllowed, StellaError, UsageError
from stella.core.events import Event, Failure, FileChange, Notice, Text, Usage
from stella.core.report import RunInterrupted, Summary
from stella.core.text import counted, one_line
from stella.frontends.tui.approvals import Approvals
from stella.frontends.tui.blocks import TableBlock, TextBlock
from stella.frontends.tui.commands import model_blocks
from stella.frontends.tui.markdown import LexerPreloader
from stella.frontends.tui.mentions import mentioned_paths, with_folders
from stella.frontends.tui.resuming import conversation_row, replay
from stella.frontends.tui.updates import (
    BackgroundUsage,
    ConversationCleared,
    DialogRequest,
    JobFinished,
    SessionStatus,
    Update,
)
from stella.frontends.worker import SessionWorker
from stella.providers.hosts import PRESETS, Preset

_HISTORY_TASKS = 200
_POLL_S = 0.05
_MAX_ATTACHED = 20
# Each key that is typed after an `@` goes through them all.
_MAX_COMPLETED_FILES = 50_000
# More would push the choices off a small screen, and nobody reads so many before allowing them.
_RULES_CHARACTERS = 160


class ChatController:
    """Drives one session for the chat."""

    def __init__(
        self, workspace: str | None, flags: Mapping[str, Any], *, resume: bool, picks: bool = False
    ) -> None:
        """Raises if the session cannot open, so that the error is printed before any screen.

        With `resume` it goes on from the latest chat, and with `picks` it starts with `/resume`.
        """
        self.first_prompts = ["/resume"] if picks else []
        self.updates: deque[Update] = deque()
        # The file changes and costs of the whole chat, for the summary after it closes.
        self.totals: list[Event] = []
        self._lexers = LexerPreloader()
        self._is_interrupted = False
        self._model: str | None = None
        self._closed = threading.Event()
        self._session = session = ChatSession(
            workspace, on_event=self._post, approve=self._approve, **flags
        )
        with ExitStack() as on_failure:
            on_failure.push(session)
            if picks:
                # Raises if there is none.
                session.conversations()
            self.history = session.recent_tasks(_HISTORY_TASKS)
            for update in replay(session.resume()) if resume else ():
                self._post(update)
            on_failure.pop_all()
        self.root, self.run_ids = session.root, session.run_ids
        self.store_location, self.live_output = session.store_location, session.live_output
        self._approvals = Approvals(self.root)
        self._worker = SessionWorker(session)
        session.reflections.emit = self._post_late
        session.reflections.on_ready = lambda: self._worker.submit(self._save_reflections)
        self._thread = threading.Thread(target=self._worker.run, name="session")
        self._thread.start()

    # For the screen's thread.

    def start(self, job: Callable[[], Summary | None]) -> None:
        """Start a job, one at a time. Each ends with a `JobFinished` update."""
        self._is_interrupted = False
        self._worker.submit(lambda: self._run_job(job))

    def interrupt(self) -> None:
        # `SessionWorker.cancel` would drop a job that has yet to start: a turn would vanish
        # with no "Interrupted", and `prepare` would leave the status line empty.
        self._is_interrupted = True
        self._session.cancel()

    def close(self) -> None:
        self.interrupt()
        self._worker.stop()
        self._thread.join()
        self._session.close()

    # For any thread.

    def paths_to_complete(self) -> list[str]:
        files: list[str] = []
        with log.suppress(StellaError, Interrupted):
            files += islice(self._session.list_files(self._stop_if_closed), _MAX_COMPLETED_FILES)
        return with_folders(files)

    def stop_listing(self) -> None:
        """Make `paths_to_complete` return at once from now on, since the screen is closing."""
        self._closed.set()

    # Jobs, for the worker's thread.

    def prepare(self) -> None:
        """Open the model and connect the MCP servers. It is slow, so it follows the first frame."""
        try:
            if self._has_model():
                self._model = self._session.open_model()
        finally:
            self._post_status()
        if self._model:
            self._session.connect_servers()

    def turn(self, task: str) -> Summary | None:
        if not self._has_model():
            return None
        paths = mentioned_paths(task, self.root)
        if len(paths) > _MAX_ATTACHED:
            self._post(Notice(f"only the first {_MAX_ATTACHED} paths of a prompt are attached"))
        try:
            return self._session.turn(task, paths[:_MAX_ATTACHED])
        except RunInterrupted as stop:
            return stop.summary

    def run_command(self, command: str) -> Summary:
        return self._session.run_command(command)

    def compact(self) -> Summary | None:
        return self._session.compact() if self._has_model() else None

    def toggle_planning(self) -> None:
        self._session.toggle_planning()
        self._post_status()
        on = "Plan mode: the model can only read. /plan again lets it make changes."
        off = "Plan mode is off: the model has all its tools."
        self._post(TextBlock("", on if self._session.is_planning else off))

    def choose_conversation(self) -> None:
        listed = self._session.conversations()
        rows = [conversation_row(x.title, x.last_used, is_chat=x.is_chat) for x in listed]
        hint = "Type to filter · ↑↓ choose · Enter resume · Esc cancel"
        chosen = self._ask(DialogRequest("Resume a conversation", "", rows=rows, placeholder=hint))
        conversation = self._session.resume(listed[int(chosen)].run_id)
        self._post(ConversationCleared())
        for update in replay(conversation):
            self._post(update)

    def switch_model(self, name: str, base_url: str | None = None) -> None:
        provider, current = name.partition("/")[0], self._session.settings.model
        preset = PRESETS.get(provider)
        if name == provider and preset and preset.default_model:
            name = f"{provider}/{preset.default_model}"
        # An address that was given for one provider must not be sent another's key.
        if base_url is None and (current.name or "").startswith(f"{provider}/"):
            base_url = current.base_url
        if provider == "local" and base_url is None:
            raise UsageError("local/ needs the server's address: /model local/NAME URL")
        keys = self._ask_for_key(preset) if preset else {}
        # A key that was typed in is in the environment only while the model is being opened.
        os.environ.update(keys)
        try:
            self._model = self._session.open_model(ModelSettings(name, base_url))
        finally:
            for variable in keys:
                del os.environ[variable]
        self._post_status()
        self._post(TextBlock("", f"The model is now {self._model}."))
        self._session.connect_servers()

    def list_tools(self) -> None:
        """List what the model can call, and why each held-back tool is missing."""
        rows = {spec.name: spec.description for spec in self._session.tools(connect=False)}
        for name, reason in self._session.held_back_tools().items():
            rows.setdefault(name, f"Held back: {reason}")
        brief = ((name, one_line(text.partition(". ")[0], 200)) for name, text in rows.items())
        self._post(TableBlock("Tools", tuple(brief)))

    def undo_latest(self) -> None:
        plan = self._session.plan_latest_undo()
        if plan is None:
            self._post(TextBlock("", "This chat has no change left to undo."))
            return
        run_id = plan.run_id
        rows = [
            f"{each.event} {one_line(each.path)}"
            + (f" +{each.lines_added} -{each.lines_removed}" if each.counted else "")
            for each in plan.changes.values()
        ]
        rows += [one_line(f"{each.source} -> {each.target}") for each in plan.restore.renames]
        rows += [counted(plan.folders, "folder")] if plan.folders else []
        title = f"Undo run {run_id} ({one_line(plan.task, 40)})?"
        choices = {"y": "Undo it; ignored files are not restored", "n": "Keep it"}
        if self._ask(DialogRequest(title, "\n".join(rows), choices)) != "y":
            self._post(TextBlock("", "Nothing was undone."))
            return
        undo_id = self._session.apply_undo(plan).run_id
        done = f"Run {run_id} is undone. `stella undo {undo_id}` redoes it."
        self._post(TextBlock("", with_state_dir(done, self.store_location.state_dir)))

    def clear(self) -> None:
        self._session.clear_conversation()
        self._post(ConversationCleared())
        self._post(TextBlock("·", "A new conversation. /resume brings back earlier ones.", "dim"))

    def _run_job(self, job: Callable[[], Summary | None]) -> None:
        summary = crash = None
        # The worker starts each job with the session's cancellation cleared.
        if self._is_interrupted:
            self._session.cancel()
        try:
            summary = job()
        except StellaError as error:
            self._post(Failure(str(error)))
        except KeyboardInterrupt as stop:
            log.ignored(stop)
        except BaseException as error:  # noqa: BLE001 - raised again once the terminal is restored
            crash = error
        self._post(JobFinished(summary, crash))

    def _post(self, update: Update) -> None:
        if isinstance(update, FileChange | Usage):
            self.totals.append(update)
        elif isinstance(update, Text):
            self._lexers.feed(update.text)
        self.updates.append(update)

    def _stop_if_closed(self) -> None:
        if self._closed.is_set():
            raise Interrupted

    def _save_reflections(self) -> None:
        """Between jobs, and unseen by the screen, which must not look busy."""
        try:
            self._session.reflections.save()
        except Exception as error:  # noqa: BLE001 - raised again once the terminal is restored
            self._post(JobFinished(None, error))

    def _post_late(self, event: Event) -> None:
        if isinstance(event, Usage):
            self.totals.append(event)
        self._post(BackgroundUsage(event) if isinstance(event, Usage) else event)

    def _post_status(self) -> None:
        session = self._session
        backend, confines_all = session.sandbox_backend(), session.settings.sandbox.scope == "all"
        self._post(SessionStatus(self._model, backend, confines_all, session.is_planning))

    def _has_model(self) -> bool:
        has_key = any(preset.has_key for preset in PRESETS.values())
        if has_key or self._session.settings.model != ModelSettings():
            return True
        self.updates.extend(model_blocks(None))
        return False

    def _ask_for_key(self, preset: Preset) -> dict[str, str]:
        if preset.has_key or not preset.key_variables:
            return {}
        variable = preset.key_variables[0]
        body = "Paste the key. It is not saved, and no tool sees it."
        title, hint = f"{variable} is not set", "The key, then Enter"
        if key := self._ask(DialogRequest(title, body, placeholder=hint, is_secret=True)).strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError("that holds a character that no key has; copy it again")
            return {variable: key}
        raise UsageError(f"no key was given; try again, or set {variable} before you start Stella")

    def _approve(self, command: str) -> bool:
        missing = None
        try:
            missing = self._approvals.missing(command)
        except StellaError as error:
            self._post(Notice(str(error)))
        if missing == ():
            return True
        choices = {"y": "Yes, once"}
        rules = ", ".join(f"`{rule}`" for rule in missing or ())
        if 0 < len(rules) <= _RULES_CHARACTERS and rules.isprintable():
            choices["a"] = f"Always allow {rules} in this workspace"
        choices |= {"n": "No", "r": "No, and tell the model why"}
        answer = self._ask(DialogRequest("Run this outside the sandbox?", command, choices))
        if answer == "r":
            hint = "The reason, or what to do instead, then Enter"
            raise NotAllowed(
                self._ask(DialogRequest("Why not?", command, placeholder=hint)).strip()
            )
        if missing and answer == "a":
            try:
                self._approvals.allow(missing)
            except StellaError as error:
                self._post(Notice(str(error)))
        return answer in ("y", "a")

    def _ask(self, request: DialogRequest) -> str:
        self._post(request)
        while not self._is_interrupted:
            if wait([request.answer], _POLL_S).done:
                return request.answer.result()
        raise Interrupted
