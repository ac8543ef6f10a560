"""`stella mcp serve`: offer a workspace's tools to another agent, as an MCP server on stdio."""

import os
from collections.abc import Mapping
from typing import Any

from stella.config.locations import find_workspace
from stella.core.errors import UsageError
from stella.core.events import Emit
from stella.fs.paths import home_folder
from stella.session import Session


def serve(named_workspace: str | None, flags: Mapping[str, Any], emit: Emit) -> None:
    """Serve until the client leaves."""
    root = find_workspace(named_workspace)
    is_named = named_workspace or os.environ.get("STELLA_WORKSPACE")
    if not is_named and str(root) in ("/", home_folder()):
        raise UsageError(
            f"the client started this server in {root}, which is too broad for a workspace; "
            "add --workspace DIR to its arguments"
        )
    # Each call is a run, so a command in the background would end with its call.
    with Session(
        root, on_event=emit, defer_servers=True, _has_background=False, **flags
    ) as session:
        # The MCP SDK takes most of a second to import, which bad settings need not wait for.
        from stella.frontends.mcp_server.protocol import StdioServer

        StdioServer(session).run()
