"""stella tools"""

import click

from stella.cli.invocation import StellaCommand
from stella.core.errors import UsageError


@click.command("tools", cls=StellaCommand)
def command() -> int:
    """List the tools, and manage those that the foundry built."""
    raise UsageError("this version has no custom tools")
