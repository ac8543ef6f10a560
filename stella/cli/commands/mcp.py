"""`stella mcp`: list, add and remove MCP servers, or serve Stella's own tools."""

import shlex
from typing import Any

import click

from stella.cli.invocation import Invocation, StellaCommand, global_options
from stella.cli.progress import Progress
from stella.config.loading import trusts_project
from stella.config.locations import find_workspace
from stella.config.toml import editing_alone
from stella.core.errors import UsageError
from stella.core.events import Notice
from stella.core.text import one_line
from stella.mcp.config import Server, ServerFile, parse_server, server_files
from stella.mcp.masking import holds_secret, masked

_user_option = click.option(
    "--user", is_flag=True, help="Use mcp.toml in the user scope, not the project's."
)


class _AddCommand(StellaCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "If it is the server's, put -- before the server's command."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


def _failure_keys(_message: str) -> dict[str, object]:
    return dict.fromkeys(("name", "scope", "path"))


@click.group("mcp", params=global_options(hidden=True), no_args_is_help=False)
def command() -> None:
    """Use other servers' tools, or serve Stella's to another agent."""


@command.command("list", cls=StellaCommand, failure_keys=lambda _: {"servers": []})
@click.pass_obj
def list_servers(invocation: Invocation) -> int:
    """Show the configured servers, without starting them."""
    trusts_all = trusts_project(invocation.flags)
    rows: list[dict[str, Any]] = [
        {
            **_server_row(masked(server)),
            "scope": file.scope,
            "trusted": trusts_all or file.is_trusted,
        }
        for file in server_files(find_workspace(invocation.named_workspace))
        for server in file.servers(Progress(invocation))
    ]
    if invocation.wants_json:
        invocation.document({"servers": rows})
        return 0
    stdout = invocation.stdout
    if not rows:
        stdout.line("No MCP servers. Add one with `stella mcp add NAME -- CMD`.")
    width = max((len(row["name"]) for row in rows), default=0)
    winners = {row["name"]: row for row in rows if row["trusted"]}
    for row in rows:
        target = one_line(row.get("url") or shlex.join([row["cmd"], *row["args"]]))
        line = f"{row['name']:{width}}  {row['scope']:7}  {row['transport']:5}  {target}"
        if not row["trusted"]:
            line += stdout.paint("  (not trusted: see stella trust)", "yellow")
        elif winners[row["name"]] is not row:
            line += stdout.paint("  (the project's is used instead)", "dim")
        stdout.line(line)
    return 0


@command.command("add", cls=_AddCommand, failure_keys=_failure_keys)
@click.argument("name")
@click.argument("argv", metavar="[-- CMD...]", nargs=-1)
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="A variable for the command.")
@click.option("--url", metavar="URL", help="An HTTP server's address, in place of a command.")
@click.option("--header", metavar="'NAME: VALUE'", multiple=True, help="With --url: a header.")
@_user_option
@click.pass_obj
def add(
    invocation: Invocation,
    name: str,
    argv: tuple[str, ...],
    env: tuple[str, ...],
    url: str | None,
    header: tuple[str, ...],
    user: bool,
) -> int:
    """Add a server, and trust it."""
    if bool(argv) == bool(url):
        raise UsageError("give either a command after --, or --url")
    if env if url else header:
        raise UsageError("--env goes only with a command, and --header only with --url")
    table: dict[str, object] = (
        {"url": url, "headers": dict(map(_parse_header, header))}
        if url
        else {"cmd": argv[0], "args": list(argv[1:]), "env": dict(map(_parse_variable, env))}
    )
    emit = Progress(invocation)
    server = parse_server(name, table, "the server", emit)
    with editing_alone():
        file = _read_file(invocation, user)
        file.add(server, emit)
    if file.scope == "project" and holds_secret(server):
        advice = "before you commit it, put ${NAME} there and set that variable"
        emit(Notice(f"{file.path} now holds what looks like a secret; {advice}"))
    return _print_result(invocation, name, file, f"Added {name} to")


@command.command("remove", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("name")
@_user_option
@click.pass_obj
def remove(invocation: Invocation, name: str, user: bool) -> int:
    """Remove a server."""
    with editing_alone():
        file = _read_file(invocation, user)
        file.remove(name, Progress(invocation))
    return _print_result(invocation, name, file, f"Removed {name} from")


@command.command("serve", cls=StellaCommand, owns_stdout=True)
@click.pass_obj
def serve_tools(invocation: Invocation) -> int:
    """Serve this workspace's tools to another agent, over stdio."""
    # This imports the MCP SDK, which is slow to load and which the other subcommands do not need.
    from stella.frontends.mcp_server import serve

    serve(invocation.named_workspace, invocation.flags, Progress(invocation))
    return 0


def _server_row(server: Server) -> dict[str, object]:
    """Variables and headers by name alone, since their values may be secrets."""
    shared = {"name": server.name, "transport": server.transport}
    if server.transport == "http":
        return {**shared, "url": server.url, "headers": list(server.headers)}
    return {**shared, "cmd": server.cmd, "args": server.args, "env": list(server.env)}


def _parse_variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    return name, value if has_value else f"${{{name}}}"


def _parse_header(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition(":")
    if not has_value:
        raise UsageError("--header must have the form 'NAME: VALUE'")
    return name.strip(), value.strip()


def _read_file(invocation: Invocation, user: bool) -> ServerFile:
    root = find_workspace(invocation.named_workspace)
    return ServerFile.read(root, "user" if user else "project")


def _print_result(invocation: Invocation, name: str, file: ServerFile, action: str) -> int:
    if invocation.wants_json:
        invocation.document({"name": name, "scope": file.scope, "path": file.path})
    else:
        invocation.stdout.line(one_line(f"{action} {file.path}."))
    return 0
