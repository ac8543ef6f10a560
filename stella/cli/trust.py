"""stella trust"""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.core.text import one_line


@click.command("trust", cls=StellaCommand)
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Trust this project's settings, until they change."""
    from stella.cli.jsonform import dumps
    from stella.core.loading import trust_project
    from stella.core.scopes import SETTINGS_FILE, find_workspace

    file = find_workspace(invocation.named_workspace) / SETTINGS_FILE
    requests = trust_project(file.parent, invocation.progress())
    stdout = invocation.stdout
    if invocation.wants_json:
        files = [] if requests is None else [{"path": file, "requests": requests}]
        invocation.document({"trusted": files})
    elif requests is None:
        stdout.line(f"There is no {one_line(str(file))}, so there is nothing to trust.")
    else:
        stdout.line(f"{one_line(str(file))} asks for:" + ("" if requests else " nothing"))
        for request in requests:
            mark = stdout.paint("  (needs trust)", "yellow") if request.needs_trust else ""
            stdout.line(f"  {request.setting} = {dumps(request.value)}{mark}")
        stdout.line("It is now trusted. Any change to the file ends that.")
    return 0
