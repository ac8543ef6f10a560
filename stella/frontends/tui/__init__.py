"""The chat: a view of one session's events, in Textual.

`app` owns the terminal, and `screen` the widgets. The screen starts jobs on the `controller`, whose
worker thread drives the session, and reads back its updates once a frame.
"""

from stella.frontends.tui.app import chat

__all__ = ["chat"]
