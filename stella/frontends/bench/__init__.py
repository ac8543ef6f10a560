"""What a launch costs on this machine: bare, in each backend, and under other wrappers."""

from stella.frontends.bench.race import Report, Row, Timing, measure

__all__ = ["Report", "Row", "Timing", "measure"]
