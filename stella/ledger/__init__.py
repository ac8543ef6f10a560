"""Record what each run touches, and take it back. No other package writes a user's file."""

from stella.ledger.files import VERBS, FileRead, Splice, WriteResult, open_for_reading, suggest_name
from stella.ledger.ledger import Checkpoint, Ledger, Run, require_tracking
from stella.ledger.writer import require_within_limit

__all__ = [
    "VERBS",
    "Checkpoint",
    "FileRead",
    "Ledger",
    "Run",
    "Splice",
    "WriteResult",
    "open_for_reading",
    "require_tracking",
    "require_within_limit",
    "suggest_name",
]
