"""Custom tools, and the tools that Stella builds from commands that it repeats."""

from stella.foundry.foundry import Foundry

__all__ = ["Foundry"]
