"""Errors, events, the report's values and the other basics that every package uses."""

__version__ = "0.1.0"
