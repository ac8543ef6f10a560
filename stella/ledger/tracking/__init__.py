"""Find what a command changed. `tracker` states the invariants."""

from stella.ledger.tracking.tracker import Tracker

__all__ = ["Tracker"]
