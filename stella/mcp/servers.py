"""Start a session's MCP servers and register their tools. With none, the SDK is not imported."""

import json
import shlex
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stella.config.settings import RunSettings
from stella.core.calls import ToolResult
from stella.core.errors import StellaError, ToolError
from stella.core.events import Emit, Notice
from stella.core.imports import guarded_import
from stella.core.text import plain_output
from stella.mcp.config import Server, launch_command, usable_servers
from stella.runtime import CommandRunner, RunContext
from stella.sandbox import Service
from stella.tools import Arguments, Tool, Toolbox, command_output, sandbox_notes

if TYPE_CHECKING:
    from stella.mcp.connection import ServerConnection

CONNECT_TIMEOUT_S = 10.0


class Servers:
    """The MCP servers of one session. Launches and calls go through the command runner."""

    def __init__(
        self,
        root: Path,
        toolbox: Toolbox,
        commands: CommandRunner,
        settings: RunSettings,
        *,
        trusted: bool,
    ) -> None:
        self._root = root
        self._toolbox = toolbox
        self._commands = commands
        self._call_timeout = settings.bash_timeout_ms / 1000
        self._trusts_project = trusted
        self._connections: list[ServerConnection] = []
        self._resources = ExitStack()
        self._has_started = self._has_connected = False
        # Whether the command runner's next report already counts their launches.
        self._is_counted = False

    def start(self, emit: Emit) -> None:
        """Start the servers, once. They connect concurrently, in the background."""
        if not self._has_started:
            self._start(usable_servers(self._root, self._trusts_project, emit), emit)

    def connect(self, emit: Emit, cancel: threading.Event) -> None:
        """Wait until they have connected, and register their tools. A failure is a notice."""
        self.start(emit)
        if self._has_connected:
            return
        tools: list[Tool] = []
        with self._closing_on_failure():
            for connection in self._connections:
                try:
                    specs = connection.tools(emit, CONNECT_TIMEOUT_S, cancel)
                except ToolError as error:
                    _notify_unavailable(connection.server, error, emit)
                    connection.close(at_once=True)
                else:
                    for spec in specs:
                        tools.append(Tool(spec, partial(self._call, connection, spec.name)))
        self._toolbox.register("mcp", tools)
        self._has_connected = True

    def connect_during(self, context: RunContext) -> None:
        """As `connect`, and attribute to the run whatever the servers change meanwhile."""
        if self._has_connected:
            return
        emit = context.emit
        new = [] if self._has_started else usable_servers(self._root, self._trusts_project, emit)
        has_any = new or self._connections
        with context.run.track_changes("starting MCP servers") if has_any else nullcontext():
            self._start(new, emit)
            self._is_counted = False
            self.connect(emit, context.cancel)

    def start_turn(self) -> None:
        """Include the servers that are still running from an earlier turn in this turn's report."""
        for connection in self._connections:
            if connection.service and self._commands.confines_all:
                # Between turns, it is the user who edits the settings.
                connection.service.accept_control_files()
            elif connection.is_open and not self._is_counted:
                self._commands.count_unconfined()
        self._is_counted = False

    def close(self, *, at_once: bool = False) -> None:
        connections, self._connections = self._connections, []
        with self._resources:
            for connection in connections:
                connection.disconnect()
            for connection in connections:
                connection.close(at_once=at_once)

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # The next turn starts afresh.
            self._has_started = False
            self.close(at_once=True)
            raise

    def _start(self, servers: list[Server], emit: Emit) -> None:
        self._has_started = self._is_counted = True
        started = []
        with self._closing_on_failure():
            for server in servers:
                try:
                    started.append((server, self._launch(server)))
                except StellaError as error:
                    _notify_unavailable(server, error, emit)
            if not started:
                return
            # These import the SDK, which is slow to load. The servers start up meanwhile.
            with guarded_import():
                from anyio.from_thread import start_blocking_portal

                from stella.mcp.connection import ServerConnection

            portal = self._resources.enter_context(start_blocking_portal())
            for server, service in started:
                self._connections.append(ServerConnection(server, service, portal))

    def _launch(self, server: Server) -> Service | None:
        if server.transport == "http":
            if self._commands.confines_all:
                raise ToolError("HTTP servers are off under --sandbox all")
            self._commands.count_unconfined()
            return None
        service = self._commands.start_service(launch_command(server, self._root))
        self._resources.callback(service.close)
        return service

    def _call(
        self, connection: "ServerConnection", name: str, arguments: Arguments, context: RunContext
    ) -> ToolResult:
        def request() -> ToolResult:
            try:
                return connection.call(name, arguments, self._call_timeout, context.cancel)
            except ToolError as error:
                return ToolResult(False, f"the MCP server {connection.server.name} failed: {error}")

        shown = f"{name} <<< {shlex.quote(json.dumps(arguments, ensure_ascii=False))}"
        result, reports, hints = self._commands.call_service(
            request, context, reason=f"tool {name}", shown_as=shown
        )
        notes = [*(note for report in reports for note in sandbox_notes(report)), *hints]
        output = command_output(result.output, notes)
        return ToolResult(result.ok, output, plain_output(output))


def _notify_unavailable(server: Server, error: StellaError, emit: Emit) -> None:
    emit(Notice(f"the MCP server {server.name} is not available: {error}"))
