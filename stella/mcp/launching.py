"""How a stdio server is started: where, with which words and with which variables."""

import os
from pathlib import Path

from stella.config.locations import user_scope
from stella.mcp.config import WORKSPACE_VARIABLE, Server, expanded
from stella.sandbox import Command

_OWN_FOLDER = "mcp"


def command_for(server: Server, root: Path) -> Command:
    own = {WORKSPACE_VARIABLE: str(root)}
    args = (each.replace(f"${{{WORKSPACE_VARIABLE}}}", str(root)) for each in server.args)
    folder = root if server.starts_in_workspace else _neutral_folder()
    env = {**own, "PWD": str(folder), **expanded(server.env, own)}
    return Command((os.path.expanduser(server.cmd), *args), folder, env=env)


def _neutral_folder() -> Path:
    """`python -m NAME` and `npx NAME` look in their folder first, so it must not be a project."""
    # Not the user scope itself, which a server that is given `.` would lend to the model.
    folder = user_scope() / _OWN_FOLDER
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError:
        return user_scope()
    return folder
