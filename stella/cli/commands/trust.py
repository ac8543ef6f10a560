"""`stella trust`: show what the project's settings and MCP servers ask for, and trust them."""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.config.loading import RequestedSetting, trust_project
from stella.config.locations import SETTINGS_FILE, find_workspace
from stella.config.trust import record_trust
from stella.core.jsonform import dumps
from stella.core.text import one_line
from stella.mcp.config import ServerFile
from stella.mcp.masking import masked


@click.command("trust", cls=StellaCommand, failure_keys=lambda _: {"trusted": []})
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Trust this project's settings and MCP servers, until they change."""
    root = find_workspace(invocation.named_workspace)
    emit = Progress(invocation)
    # Parsed first, so that an error in either file leaves both untrusted.
    file = ServerFile.read(root, "project")
    has_servers = file.scope == "project" and bool(file.source)
    servers = tuple(
        RequestedSetting(f"[servers.{server.name}] {key}", value, key in ("cmd", "url"))
        for server in (file.servers(emit) if has_servers else ())
        for key, value in vars(masked(server)).items()
        if value and key not in ("name", "transport")
    )
    trusted = {}
    if (settings := trust_project(root, emit)) is not None:
        trusted[root / SETTINGS_FILE] = settings
    if has_servers:
        record_trust(file.path, file.source)
        trusted[file.path] = servers

    stdout = invocation.stdout
    if invocation.wants_json:
        files = [{"path": path, "requests": requests} for path, requests in trusted.items()]
        invocation.document({"trusted": files})
        return 0
    if not trusted:
        absent = f"{SETTINGS_FILE} or .stella/mcp.toml in {one_line(str(root))}"
        stdout.line(f"There is no {absent}, so there is nothing to trust.")
    for path, requests in trusted.items():
        stdout.line(f"{one_line(str(path))} asks for:" + ("" if requests else " nothing"))
        for request in requests:
            mark = stdout.paint("  (needs trust)", "yellow") if request.needs_trust else ""
            stdout.line(f"  {request.setting} = {dumps(request.value)}{mark}")
        stdout.line("It is now trusted. Any change to the file ends that.")
    return 0
