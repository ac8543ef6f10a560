"""What a run touched, and the only code that writes a user's file."""

from stella.ledger.disk import require_within_limit
from stella.ledger.files import VERBS, Splice, WriteResult
from stella.ledger.ledger import Ledger
from stella.ledger.run import Checkpoint, Run

__all__ = ["VERBS", "Checkpoint", "Ledger", "Run", "Splice", "WriteResult", "require_within_limit"]
