"""Lend a workspace's toolbox to another agent, as an MCP server on stdio."""

import os
import threading
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from stella.config.locations import find_workspace
from stella.core.errors import UsageError
from stella.core.events import Emit
from stella.serve.desk import Desk


def serve(named_workspace: str | None, flags: Mapping[str, Any], emit: Emit) -> None:
    """Serve until the client leaves. The tools run on this thread, where signals arrive."""
    with closing(Desk(_workspace(named_workspace), flags, emit)) as desk:
        from stella.serve.protocol import Protocol

        # A daemon, since after a signal it is still waiting for stdin.
        threading.Thread(target=Protocol(desk).run, name="mcp-protocol", daemon=True).start()
        desk.work()


def _workspace(named: str | None) -> Path:
    root = find_workspace(named)
    is_named = named or os.environ.get("STELLA_WORKSPACE")
    if not is_named and str(root) in ("/", os.path.realpath(os.path.expanduser("~"))):
        raise UsageError(
            f"the client started this server in {root}, which is too much to lend; "
            "add --workspace DIR to its arguments"
        )
    return root
