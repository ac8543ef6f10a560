"""What a run touched, and the only code that writes a user's file."""

from stella.ledger.ledger import Ledger
from stella.ledger.run import Mark, Run
from stella.ledger.workspace import Workspace

__all__ = ["Ledger", "Mark", "Run", "Workspace"]
