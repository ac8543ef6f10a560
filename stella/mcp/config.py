"""Read `mcp.toml` in both scopes."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from stella.config.locations import STATE_FOLDER, user_scope
from stella.config.toml import parse_toml, read_source
from stella.config.trust import is_trusted
from stella.core.errors import UsageError
from stella.core.events import Emit, Notice
from stella.core.text import one_line

Scope: TypeAlias = Literal["project", "user"]

VARIABLE = r"\$\{(\w+)\}"
WORKSPACE_VARIABLE = "STELLA_WORKSPACE"
_FILE = "mcp.toml"
# No double underscore, since that ends the server's part of a tool's name.
_NAME = r"(?=.{1,32}$)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*"
_KEYS = {"stdio": ("cmd", "args", "env"), "http": ("url", "headers")}
_KEY_NAMES = {"env": r"[^=\0]+", "headers": r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"}


@dataclass(frozen=True)
class Server:
    name: str
    transport: str
    cmd: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    # No key of the file, but what `usable_servers` decides.
    starts_in_workspace: bool = False


@dataclass(frozen=True)
class ServerFile:
    """One scope's file, as it was when it was read."""

    scope: Scope
    path: Path
    source: bytes

    @classmethod
    def read(cls, root: Path, scope: Scope) -> "ServerFile":
        own, project = user_scope() / _FILE, root / STATE_FOLDER / _FILE
        # With the home folder as the workspace, the two are one file.
        if scope == "user" or os.path.realpath(own.parent) == str(project.parent):
            return cls("user", own, read_source(own) or b"")
        return cls("project", project, read_source(project) or b"")

    @property
    def is_trusted(self) -> bool:
        return self.scope == "user" or is_trusted(self.path, self.source)

    def tables(self, emit: Emit) -> dict[str, Any]:
        """Each server's table by name, not yet checked."""
        document = parse_toml(self.source, self.path) if self.source else {}
        tables = document.pop("servers", {})
        if not isinstance(tables, dict):
            raise UsageError(f"{self.path}: servers must be tables, as in [servers.NAME]")
        for key in document:
            emit(Notice(f"{self.path}: unknown key {key}; a server goes under [servers.NAME]"))
        return tables

    def server(self, name: str, table: object, emit: Emit) -> Server:
        return checked_server(name, table, f"{self.path}: [servers.{one_line(name, 80)}]", emit)

    def servers(self, emit: Emit) -> list[Server]:
        return [self.server(name, table, emit) for name, table in self.tables(emit).items()]


def server_files(root: Path) -> list[ServerFile]:
    """The user's, then the project's, which wins where both have a name."""
    files = ServerFile.read(root, "user"), ServerFile.read(root, "project")
    return [file for file in {each.path: each for each in files}.values() if file.source]


def usable_servers(root: Path, trusts_project: bool, emit: Emit) -> list[Server]:
    """Those that a session may start. Whatever is wrong with the others is a notice."""
    servers: dict[str, Server] = {}
    try:
        files = server_files(root)
    except UsageError as error:
        emit(Notice(f"no MCP server was started: {error}"))
        return []
    for file in files:
        if trusts_project or file.is_trusted:
            is_vouched_for = trusts_project or file.scope == "project"
            for each in _sound_servers(file, emit):
                servers[each.name] = replace(each, starts_in_workspace=is_vouched_for)
        else:
            why = "the project is not trusted (see stella trust)"
            emit(Notice(f"ignored the MCP servers in {file.path}: {why}"))
    return list(servers.values())


def checked_server(name: str, table: object, where: str, emit: Emit) -> Server:
    if not re.fullmatch(_NAME, name):
        raise UsageError(
            f"{where} needs a name of up to 32 letters, digits, - and single _ between them"
        )
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table, with cmd or url")
    transport = table.get("transport", "http" if "url" in table else "stdio")
    if transport not in tuple(_KEYS):
        raise _bad(where, "transport", '"stdio" or "http"')
    keys = _KEYS[transport]
    for key in sorted(table.keys() - {"transport", *keys}):
        emit(Notice(f"{where}: unknown key {key}; {transport} takes {', '.join(keys)}"))
    if transport == "http":
        url = table.get("url")
        if not (isinstance(url, str) and re.fullmatch(r"(?i)https?://[^\s/]\S*", url)):
            raise _bad(where, "url", "an address that starts with http:// or https://")
        return Server(name, transport, url=url, headers=_strings(table, "headers", where))
    cmd, args = table.get("cmd"), table.get("args", [])
    if not (isinstance(cmd, str) and cmd):
        raise _bad(where, "cmd", "the name or path of a program")
    if not (isinstance(args, list) and all(isinstance(each, str) for each in args)):
        raise _bad(where, "args", "a list of strings")
    return Server(name, transport, cmd, tuple(args), _strings(table, "env", where))


def expanded(values: Mapping[str, str], own: Mapping[str, str] | None = None) -> dict[str, str]:
    """With each `${NAME}` filled in from Stella's environment, so no file need hold a secret."""
    known = {**os.environ, **(own or {})}

    def variable(match: re.Match[str]) -> str:
        if match[1] not in known:
            raise UsageError(f"it needs the variable {match[1]}, which is not set")
        return known[match[1]]

    return {key: re.sub(VARIABLE, variable, text) for key, text in values.items()}


def _sound_servers(file: ServerFile, emit: Emit) -> list[Server]:
    try:
        tables = file.tables(emit)
    except UsageError as error:
        emit(Notice(f"ignored MCP servers: {error}"))
        return []
    servers = []
    for name, table in tables.items():
        try:
            servers.append(file.server(name, table, emit))
        except UsageError as error:
            emit(Notice(f"ignored an MCP server: {error}"))
    return servers


def _strings(table: Mapping[str, object], key: str, where: str) -> dict[str, str]:
    values = table.get(key, {})
    if not isinstance(values, dict) or not all(
        re.fullmatch(_KEY_NAMES[key], name) and isinstance(value, str)
        for name, value in values.items()
    ):
        raise _bad(where, key, 'a table of names and strings, as in { NAME = "value" }')
    return values


def _bad(where: str, key: str, allowed: str) -> UsageError:
    # The value is not shown: it may be a secret.
    return UsageError(f"{where} {key} must be {allowed}")
