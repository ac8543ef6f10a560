"""`diagnostics.probe`, at the path from which tests/foundry/test_witness.py imports it."""

from stella.sandbox.diagnostics import probe

__all__ = ["probe"]
