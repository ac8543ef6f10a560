"""Input validation, which lives in the toolbox."""

from stella.tools.toolbox import InputCheck, is_too_deep

__all__ = ["InputCheck", "is_too_deep"]
