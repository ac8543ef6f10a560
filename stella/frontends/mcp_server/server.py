"""Answer an MCP client's requests with a session's tools. Each call is a run of its own."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stella.config.locations import find_workspace
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import StellaError, UsageError
from stella.core.events import Emit
from stella.core.log import suppress
from stella.frontends.worker import SessionWorker
from stella.fs.paths import home_folder
from stella.mcp import TOOL_PREFIX
from stella.session import Session
from stella.tools import with_notes

# How often an idle server looks for tools that were turned on or off from another terminal.
_POLL_S = 2.0


def serve(named_workspace: str | None, flags: Mapping[str, Any], emit: Emit) -> None:
    """Serve until the client leaves. The tools run on this thread, where signals arrive."""
    with Session(
        _workspace(named_workspace), on_event=emit, defer_servers=True, **flags
    ) as session:
        # The MCP SDK takes most of a second to import, which bad settings need not wait for.
        from stella.frontends.mcp_server.protocol import StdioServer

        tools = ServedTools(session)
        server = StdioServer(tools.worker, tools.list, tools.call)
        tools.on_changed = server.notify_tools_changed
        # A daemon, since after a signal it is still waiting for stdin.
        threading.Thread(target=server.run, name="mcp-protocol", daemon=True).start()
        tools.worker.run(tools.check_for_changes, _POLL_S)


class ServedTools:
    """The tools that a client sees: the session's, without skills and other servers' tools."""

    def __init__(self, session: Session) -> None:
        self.worker = SessionWorker(session)
        self.on_changed: Callable[[], None] = lambda: None
        self._session = session
        self._listed: tuple[ToolSpec, ...] | None = None

    def list(self) -> tuple[ToolSpec, ...]:
        """Outside any run, so that a client that only looks leaves no trace."""
        with suppress(StellaError):
            specs = self._session.tools(connect=False)
            self._listed = tuple(spec for spec in specs if spec.name != "use_skill")
        return self._listed or ()

    def call(self, name: str, arguments: Mapping[str, Any] | None) -> ToolResult:
        if name.startswith(TOOL_PREFIX):
            why = f"there is no tool named {name}; other servers' tools are not served"
            return ToolResult(False, why)
        if self._listed is None:
            self.list()
        try:
            result = self._session.call(name, arguments)
        except StellaError as error:
            return ToolResult(False, str(error))
        finally:
            summary = self._session.end_turn()
        assert summary is not None
        self.check_for_changes()
        if summary.violations or (result.ok and summary.status != "completed"):
            note = f"run {summary.run_id} failed: {summary.reason}"
            return ToolResult(False, with_notes(result.output, [note]))
        return result

    def check_for_changes(self) -> None:
        if self._listed is not None and self._listed != self.list():
            self.on_changed()


def _workspace(named: str | None) -> Path:
    root = find_workspace(named)
    if not (named or os.environ.get("STELLA_WORKSPACE")) and str(root) in ("/", home_folder()):
        raise UsageError(
            f"the client started this server in {root}, which is too broad for a workspace; "
            "add --workspace DIR to its arguments"
        )
    return root
