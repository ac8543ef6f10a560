"""stella mcp"""

import click

from stella.cli.invocation import StellaCommand
from stella.core.errors import UsageError


@click.command("mcp", cls=StellaCommand)
def command() -> int:
    """Use other servers' tools, or lend Stella's to another agent."""
    raise UsageError("this version has no MCP support")
