"""The chat: a view of one session's events, in Textual."""

from stella.frontends.tui.lifetime import chat

__all__ = ["chat"]
