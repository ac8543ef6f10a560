"""What a line from the prompt asks for: a job for the worker, or an answer that is at hand."""

import re
from difflib import get_close_matches

from stella.frontends.tui import wording
from stella.frontends.tui.blocks import Block, Note
from stella.frontends.tui.controller import Action, ChatController

# `/usr/bin/env is missing` is a task, not a command.
_COMMAND = re.compile(r"/[a-z]*(?=\s|$)")
_JOBS: dict[str, Action] = {
    "/tools": ChatController.list_tools,
    "/undo": ChatController.undo_latest,
    "/clear": ChatController.clear,
}


def interpret(text: str, model: str | None) -> Action | list[Block]:
    """For any line but a bare /files or /quit, which are the screen's own business."""
    if not _COMMAND.match(text):
        return lambda session: session.turn(text)
    name, *words = text.split()
    if name not in wording.COMMANDS:
        near = get_close_matches(name, wording.COMMANDS, 1) or ["/help"]
        return [Note("✗", f"there is no command {name}; try {near[0]}", "red")]
    if len(words) > (2 if name == "/model" else 0):
        takes = "a name, and perhaps a URL" if name == "/model" else "no arguments"
        return [Note("✗", f"{name} takes {takes}", "red")]
    if name == "/model" and words:
        return lambda session: session.switch_model(*words)
    if name == "/model":
        return wording.model_blocks(model)
    return _JOBS.get(name) or wording.help_blocks()
