"""Add a server to an `mcp.toml`, or remove one, and leave the rest of the file as it was."""

from collections.abc import Callable

import tomlkit
from tomlkit.items import InlineTable

from stella.config.toml import edit_toml
from stella.config.trust import record_trust
from stella.core.errors import UsageError
from stella.core.events import Emit
from stella.mcp.config import Server, ServerFile


def add_server(file: ServerFile, server: Server, emit: Emit) -> None:
    others = file.tables(emit)
    if server.name in others:
        raise UsageError(f"{file.path} already has a server named {server.name}; remove it first")
    if others and not file.is_trusted:
        # Trust covers the whole file, so adding one server would let a stranger's others start.
        raise UsageError(
            f"{file.path} has servers that you have not trusted; "
            "read it and run `stella trust` first, or add this one with --user"
        )

    def add(document: tomlkit.TOMLDocument) -> None:
        servers = document.setdefault("servers", tomlkit.table(is_super_table=True))
        table = tomlkit.inline_table() if isinstance(servers, InlineTable) else tomlkit.table()
        for key, value in vars(server).items():
            if value and key != "name":
                table[key] = _inline(value) if isinstance(value, dict) else value
        servers[server.name] = table

    _edit(file, add, trusted=True)


def remove_server(file: ServerFile, name: str, emit: Emit) -> None:
    if name not in file.tables(emit):
        hint = "leave out --user" if file.scope == "user" else "pass --user"
        raise UsageError(
            f"{file.path} has no server named {name}; see `stella mcp list`, or {hint}"
        )
    _edit(file, lambda toml: toml.setdefault("servers", {}).pop(name), trusted=file.is_trusted)


def _inline(values: dict[str, str]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _edit(
    file: ServerFile, change: Callable[[tomlkit.TOMLDocument], object], *, trusted: bool
) -> None:
    if file.scope == "project" and file.path.is_symlink():
        raise UsageError(f"{file.path} is a symlink; edit its target, or make it a real file")
    source = edit_toml(file.path, file.source, change)
    if trusted and file.scope == "project":
        record_trust(file.path, source)
