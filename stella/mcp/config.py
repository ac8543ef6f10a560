"""Read and edit `mcp.toml` in both scopes, and turn a stdio server's table into a command."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from stella.config.locations import STATE_FOLDER, user_scope
from stella.config.toml import edit_toml, parse_toml, read_source
from stella.config.trust import is_trusted, record_trust
from stella.core.calls import MCP_TOOL_PREFIX
from stella.core.errors import UsageError
from stella.core.events import Emit, Notice
from stella.core.log import suppress
from stella.core.text import one_line
from stella.sandbox import Command

Scope: TypeAlias = Literal["project", "user"]

# Starts the name of every MCP tool, as in mcp__SERVER__TOOL.
TOOL_PREFIX = MCP_TOOL_PREFIX
VARIABLE = r"\$\{(\w+)\}"
_WORKSPACE_VARIABLE = "STELLA_WORKSPACE"
_FILE = "mcp.toml"
# No double underscore, since that ends the server's part of a tool's name.
_NAME = r"(?=.{1,32}$)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*"
_KEYS = {"stdio": ("cmd", "args", "env"), "http": ("url", "headers")}
_KEY_NAMES = {"env": r"[^=\0]+", "headers": r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"}


@dataclass(frozen=True)
class Server:
    """One `[servers.NAME]` table. Its `${NAME}` references are not expanded yet."""

    name: str
    transport: str
    cmd: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    # Not a key of the table: `usable_servers` sets it.
    starts_in_workspace: bool = False


@dataclass(frozen=True)
class ServerFile:
    """One scope's `mcp.toml`, as it was when it was read."""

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

    def parse(self, name: str, table: object, emit: Emit) -> Server:
        return parse_server(name, table, f"{self.path}: [servers.{one_line(name, 80)}]", emit)

    def servers(self, emit: Emit) -> list[Server]:
        return [self.parse(name, table, emit) for name, table in self.tables(emit).items()]

    def add(self, server: Server, emit: Emit) -> None:
        """Add a server, trust the result, and leave the rest of the file as it was."""
        import tomlkit

        others = self.tables(emit)
        if server.name in others:
            raise UsageError(
                f"{self.path} already has a server named {server.name}; remove it first"
            )
        if others and not self.is_trusted:
            # Trust covers the whole file, so adding one server would let the others start too.
            raise UsageError(
                f"{self.path} has servers that you have not trusted; "
                "read it and run `stella trust` first, or add this one with --user"
            )

        def change(document: tomlkit.TOMLDocument) -> None:
            servers = document.setdefault("servers", tomlkit.table(is_super_table=True))
            is_inline = isinstance(servers, tomlkit.items.InlineTable)
            table = tomlkit.inline_table() if is_inline else tomlkit.table()
            for key, value in vars(server).items():
                if value and isinstance(value, dict):
                    table[key] = inline = tomlkit.inline_table()
                    inline.update(value)
                elif value and key != "name":
                    table[key] = value
            servers[server.name] = table

        self._edit(change, trust=True)

    def remove(self, name: str, emit: Emit) -> None:
        if name not in self.tables(emit):
            hint = "leave out --user" if self.scope == "user" else "pass --user"
            raise UsageError(
                f"{self.path} has no server named {name}; see `stella mcp list`, or {hint}"
            )
        self._edit(lambda document: document["servers"].pop(name), trust=self.is_trusted)

    def _edit(self, change: Callable[[Any], object], *, trust: bool) -> None:
        if self.scope == "project" and self.path.is_symlink():
            raise UsageError(f"{self.path} is a symlink; edit its target, or make it a real file")
        source = edit_toml(self.path, self.source, change)
        if trust and self.scope == "project":
            record_trust(self.path, source)


def server_files(root: Path) -> list[ServerFile]:
    """The user's, then the project's, which wins where both have a name."""
    files = ServerFile.read(root, "user"), ServerFile.read(root, "project")
    return [file for file in {each.path: each for each in files}.values() if file.source]


def usable_servers(root: Path, trusts_project: bool, emit: Emit) -> list[Server]:
    """The servers that a session may start. Each one that is left out gets a notice."""
    servers: dict[str, Server] = {}
    try:
        files = server_files(root)
    except UsageError as error:
        emit(Notice(f"no MCP server was started: {error}"))
        return []
    for file in files:
        if trusts_project or file.is_trusted:
            in_workspace = trusts_project or file.scope == "project"
            for each in _valid_servers(file, emit):
                servers[each.name] = replace(each, starts_in_workspace=in_workspace)
        else:
            why = "the project is not trusted (see stella trust)"
            emit(Notice(f"ignored the MCP servers in {file.path}: {why}"))
    return list(servers.values())


def parse_server(name: str, table: object, where: str, emit: Emit) -> Server:
    if not re.fullmatch(_NAME, name):
        raise UsageError(
            f"{where} needs a name of up to 32 letters, digits, - and single _ between them"
        )
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table, with cmd or url")
    transport = table.get("transport", "http" if "url" in table else "stdio")
    if transport not in tuple(_KEYS):
        raise _invalid(where, "transport", '"stdio" or "http"')
    keys = _KEYS[transport]
    for key in sorted(table.keys() - {"transport", *keys}):
        emit(Notice(f"{where}: unknown key {key}; {transport} takes {', '.join(keys)}"))
    if transport == "http":
        url = table.get("url")
        if not (isinstance(url, str) and re.fullmatch(r"(?i)https?://[^\s/]\S*", url)):
            raise _invalid(where, "url", "an address that starts with http:// or https://")
        return Server(name, transport, url=url, headers=_strings(table, "headers", where))
    cmd, args = table.get("cmd"), table.get("args", [])
    if not (isinstance(cmd, str) and cmd):
        raise _invalid(where, "cmd", "the name or path of a program")
    if not (isinstance(args, list) and all(isinstance(each, str) for each in args)):
        raise _invalid(where, "args", "a list of strings")
    return Server(name, transport, cmd, tuple(args), _strings(table, "env", where))


def expand_variables(values: Mapping[str, str], **extra: str) -> dict[str, str]:
    """Fill in each `${NAME}` from Stella's environment, so that no file need hold a secret."""
    known = {**os.environ, **extra}

    def variable(match: re.Match[str]) -> str:
        if match[1] not in known:
            raise UsageError(f"it needs the variable {match[1]}, which is not set")
        return known[match[1]]

    return {key: re.sub(VARIABLE, variable, text) for key, text in values.items()}


def launch_command(server: Server, root: Path) -> Command:
    """A stdio server's arguments, working directory and environment."""
    workspace = {_WORKSPACE_VARIABLE: str(root)}
    args = (each.replace(f"${{{_WORKSPACE_VARIABLE}}}", str(root)) for each in server.args)
    cwd = root if server.starts_in_workspace else _neutral_folder()
    env = {**workspace, "PWD": str(cwd), **expand_variables(server.env, **workspace)}
    return Command((os.path.expanduser(server.cmd), *args), cwd, env=env)


def _neutral_folder() -> Path:
    """`python -m NAME` and `npx NAME` look in their folder first, so it must not be a project."""
    # Not the user scope itself, which a server that is given `.` would expose to the model.
    with suppress(OSError):
        (folder := user_scope() / "mcp").mkdir(mode=0o700, exist_ok=True)
        return folder
    return user_scope()


def _valid_servers(file: ServerFile, emit: Emit) -> Iterator[Server]:
    try:
        for name, table in file.tables(emit).items():
            try:
                yield file.parse(name, table, emit)
            except UsageError as error:
                emit(Notice(f"ignored an MCP server: {error}"))
    except UsageError as error:
        emit(Notice(f"ignored MCP servers: {error}"))


def _strings(table: Mapping[str, object], key: str, where: str) -> dict[str, str]:
    values = table.get(key, {})
    if not isinstance(values, dict) or not all(
        re.fullmatch(_KEY_NAMES[key], name) and isinstance(value, str)
        for name, value in values.items()
    ):
        raise _invalid(where, key, 'a table of names and strings, as in { NAME = "value" }')
    return values


def _invalid(where: str, key: str, allowed: str) -> UsageError:
    # The value is not shown: it may be a secret.
    return UsageError(f"{where} {key} must be {allowed}")
