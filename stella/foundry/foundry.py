"""What a session asks of the foundry, at the start and the end of each turn."""

from stella.core.settings import Settings
from stella.ledger import Workspace
from stella.tools import Context, Toolbox
from stella.tools.command import Commands


class Foundry:
    def __init__(
        self, workspace: Workspace, settings: Settings, commands: Commands, toolbox: Toolbox
    ) -> None:
        self._toolbox = toolbox

    def start_turn(self, context: Context) -> None:
        """Offer the toolbox the custom tools, and the foundry tools that pass the gate."""

    def end_turn(self, context: Context) -> None:
        """Detect, author, validate, adopt and enable. Raises nothing but a stop."""
