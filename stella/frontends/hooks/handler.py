"""What each event does: it is recorded and, when confining, its call is refused or rewritten."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stella.config.locations import SETTINGS_FILE, find_workspace
from stella.core.errors import StellaError, ToolError
from stella.core.events import Event, Notice
from stella.core.text import one_line
from stella.frontends.hooks import confined
from stella.frontends.hooks.agents import AgentDialect, Phase
from stella.frontends.hooks.events import HookEvent
from stella.frontends.hooks.options import HookOptions
from stella.fs.paths import home_folder, is_within
from stella.ledger.turns import AgentCall, HookedTurn, end_open_turns
from stella.policy import PathPolicy
from stella.runtime import Runtime

if TYPE_CHECKING:
    from stella.runtime.warm import WarmCache

# The one exit code that makes every agent block a call.
_BLOCK = 2
_NOTICES_SHOWN = 5
_KEEPS_SETTINGS = "Stella confines this session, so restart it to apply the project's new settings"
# The agent shows a reply only once the work is done.
_PROGRESS = ("saving contents for the ledger:", "counting the changed lines of ")


class HookReply(NamedTuple):
    """What the hook's process prints, and its exit code."""

    stdout: dict[str, object]
    stderr: str = ""
    exit_code: int = 0


class HookHandler:
    """Answers one event."""

    def __init__(
        self, agent: AgentDialect, options: HookOptions, warm: "WarmCache | None" = None
    ) -> None:
        self._agent, self._options, self._warm = agent, options, warm
        self._notices: list[str] = []
        self._event: HookEvent | None = None
        # The workspace, once an event has shown that more will come for it.
        self.active_root: Path | None = None

    def handle(self, text: str) -> HookReply:
        self._event = event = HookEvent.parse(self._agent, text)
        if event and event.phase is Phase.SETTINGS_CHANGE:
            # Claude Code would drop its hooks during `git stash -u`, and miss the file's revert.
            block: dict[str, object] = {"decision": "block", "reason": _KEEPS_SETTINGS}
            return HookReply(block if self._options.confines else {})
        keys = self._answer(event) if event else {}
        if event and event.phase is Phase.PROMPT and self._options.confines:
            keys |= self._agent.confinement_context()
        if notices := [*dict.fromkeys(self._notices)][-_NOTICES_SHOWN:]:
            keys["systemMessage"] = "\n".join(f"stella: {one_line(each)}" for each in notices)
        return HookReply(keys)

    def failure(self, why: str) -> HookReply:
        """The reply if `handle` could not be called, or raised."""
        event, self.active_root = self._event, None
        what = event.subject if event else "this step"
        if self._options.confines and (event is None or event.phase.is_guarded):
            return HookReply({}, f"{what} was blocked: {why}", _BLOCK)
        message = f"{what} was not recorded, and may not be undone: {why}"
        return HookReply({"systemMessage": f"stella: {message}"}, message)

    def _answer(self, event: HookEvent) -> dict[str, object]:
        root, kind = self._workspace(), event.tool and event.tool.kind
        confines, is_before = self._options.confines, event.phase is Phase.BEFORE_TOOL
        if event.phase in (Phase.PROMPT, Phase.BEFORE_TOOL):
            self.active_root = root
        if kind in ("read", "search") and not (confines and is_before):
            return {}
        try:
            if confines and kind == "shell":
                # The replacement records itself. So this waits for no lock, and cannot time out.
                options = self._options._replace(workspace=str(root))
                if is_before:
                    line = confined.replacement(event.session, event.script, options)
                    return self._agent.rewrite({**event.tool_input, "command": line})
                if confined.is_replacement(event.script, options):
                    return {}
                self._notices.append(f"{event.subject} may have run unconfined; check other hooks")
            with self._runtime(root, event) as runtime:
                if confines and is_before and kind != "mcp":
                    self._require_allowed(runtime.paths, event)
                if kind not in ("read", "search") and event.runs_here:
                    self._record(runtime, event)
        except ToolError as error:
            if not (confines and is_before):
                raise
            return self._agent.refusal(f"Stella refused this call: {error}")
        return {}

    def _workspace(self) -> Path:
        """Never by the event's `cwd`, which the model can choose."""
        variable, named = self._agent.project_variable, self._options.workspace
        root = find_workspace(named, start=os.environ.get(variable) if variable else None)
        require_project(root, "start the agent in one")
        return root

    @contextmanager
    def _runtime(self, root: Path, event: HookEvent) -> Iterator[Runtime]:
        earlier = len(self._notices)
        runtime = confined.open_runtime(
            self._agent, root, self._options, self._note, self._warm, launches=False
        )
        with closing(runtime):
            # Those about the settings are the same for every event.
            if event.phase is not Phase.PROMPT:
                del self._notices[earlier:]
            yield runtime

    def _note(self, event: Event) -> None:
        if isinstance(event, Notice) and not event.message.startswith(_PROGRESS):
            self._notices.append(event.message)

    def _record(self, runtime: Runtime, event: HookEvent) -> None:
        if not (event.phase is Phase.PROMPT or event.tool or runtime.existing_store()):
            return
        ledger = runtime.open_ledger()
        if event.phase is Phase.PROMPT and runtime.commands.exposes_store():
            # The check needs every run to have ended.
            end_open_turns(ledger)
            ledger.check_for_denied_copies()
        turn = HookedTurn(ledger, event.session)
        match event.phase:
            case Phase.PROMPT:
                turn.start(event.prompt, self._agent.name)
            case Phase.BEFORE_TOOL:
                turn.start_call(_tool_call(runtime.paths, event))
            case Phase.AFTER_TOOL:
                call, caveats = _tool_call(runtime.paths, event), _caveats(runtime.paths, event)
                turn.end_call(call, caveats, event.parent_id)
            case Phase.TURN_END:
                turn.end("completed")
            case Phase.TURN_FAILURE:
                turn.end("error", one_line(str(event.keys.get("error") or "the agent failed"), 200))
            case Phase.INTERRUPT:
                turn.end("aborted", "interrupted")
            case Phase.SESSION_END:
                turn.end_session()
        self._notices += (f"{each.rule} violation: {each.detail}" for each in turn.violations)

    def _require_allowed(self, paths: PathPolicy, event: HookEvent) -> None:
        assert event.tool
        for path in event.paths():
            if event.tool.kind in ("edit", "patch"):
                paths.resolve_for_writing(path)
                # Whether a tool replaces a link or writes through it is up to the agent.
                paths.resolve_for_writing(path, follow=False)
            elif event.tool.kind == "read":
                paths.resolve_for_reading(path)
            else:
                paths.resolve_for_searching(path)
        if event.tool_name == "replace":
            [named] = event.named_paths()
            # Gemini CLI would look for it in other folders.
            if not (os.path.isabs(named) or os.path.exists(os.path.join(event.cwd, named))):
                raise ToolError(f"{named} does not exist; give the file's absolute path")


def require_project(root: Path, advice: str) -> None:
    """The first event would copy all of a home folder."""
    if is_within(home_folder() or "/", str(root)) and not (root / SETTINGS_FILE).exists():
        raise StellaError(
            f"{root} is not a project; {advice}, or put an empty {SETTINGS_FILE} there"
        )


def _tool_call(paths: PathPolicy, event: HookEvent) -> AgentCall:
    assert event.tool
    if event.tool.kind == "mcp":
        return AgentCall(event.call_id, "shell", event.tool_name)
    if event.tool.kind != "shell":
        named = {path for each in event.paths() for path in paths.named_by(each)}
        return AgentCall(event.call_id, "file_tool", event.tool_name, tuple(sorted(named)))
    operands: list[str] = []
    # Afterwards, those that were found before the call still hold.
    if event.phase is Phase.BEFORE_TOOL:
        operands = confined.operands_of(event.script, event.paths()[0])
    named = {path for each in operands for path in paths.named_by(each)}
    return AgentCall(event.call_id, "shell", event.script, tuple(sorted(named)))


def _caveats(paths: PathPolicy, event: HookEvent) -> list[str]:
    assert event.tool
    if event.tool.kind not in ("edit", "patch"):
        return []
    named = (os.path.join(event.cwd, each) for each in event.named_paths())
    outside = (x for x in named if not is_within(os.path.realpath(x), str(paths.root)))
    return [f"changes to {x} are not in the ledger: it is outside the workspace" for x in outside]
