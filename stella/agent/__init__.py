"""The step loop and its guards."""

from stella.agent.loop import Agent, Ending

__all__ = ["Agent", "Ending"]
