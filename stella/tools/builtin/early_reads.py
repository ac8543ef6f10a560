"""Read and search on another thread, while the session's own thread waits for a command.

Such a read shares only the `PathPolicy`, which is safe for threads. It touches neither the store,
the tracker nor the read tracker, and has no run yet, so the command's run overlaps nothing. The
session records it later, with the digest that the file had when it was read.
"""

import threading
from contextlib import AbstractContextManager
from io import FileIO
from types import SimpleNamespace
from typing import cast

from stella.core.calls import ToolCall, ToolResult
from stella.ledger import FileRead, Run, open_for_reading
from stella.policy import PathPolicy
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, Toolbox
from stella.tools.builtin.read import READ_FILE
from stella.tools.builtin.search import SEARCH

READERS = {tool.spec.name: tool for tool in (READ_FILE, SEARCH)}


class EarlyRead:
    """One call of a tool in `READERS`, made ahead of its run."""

    def __init__(self, paths: PathPolicy, call: ToolCall) -> None:
        self._paths, self._call, self._tool = paths, call, READERS[call.name]
        self._reads: list[FileRead] = []
        self._result = ToolResult(False, "stopped before it finished")
        self.cancel = threading.Event()

    def read(self) -> ToolResult:
        """On any thread."""
        # These tools use nothing else of a run.
        run = cast(Run, SimpleNamespace(files=SimpleNamespace(open=self._open)))
        context = RunContext(self._paths, run, lambda _: None, self.cancel)
        self._result = Toolbox([self._tool]).call(self._call, context)
        return self._result

    def recorder(self) -> Tool:
        """A stand-in for the tool, which records what was read and gives the same result."""
        return Tool(self._tool.spec, self._record)

    def _open(self, argument: str, reason: str | None) -> AbstractContextManager[FileIO]:
        return open_for_reading(self._paths, argument, reason, self._reads.append)

    def _record(self, _arguments: Arguments, context: RunContext) -> ToolResult:
        for read in self._reads:
            context.run.files.record_read(read)
        return self._result
