"""Record what each run touches, and take it back. No other package writes a user's file."""

from stella.ledger.files import VERBS, Splice, WriteResult
from stella.ledger.ledger import Checkpoint, Ledger, Run, require_tracking
from stella.ledger.writer import require_within_limit

__all__ = [
    "VERBS",
    "Checkpoint",
    "Ledger",
    "Run",
    "Splice",
    "WriteResult",
    "require_tracking",
    "require_within_limit",
]
