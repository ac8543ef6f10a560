"""See what commands change: keep a picture of the watched tree, and compare it around each one."""

from stella.ledger.tracking.tracker import Tracker

__all__ = ["Tracker"]
