"""What a launch costs on this machine: bare, in each backend, and under other wrappers."""

from stella.frontends.bench.timing import format_report, measure

__all__ = ["format_report", "measure"]
