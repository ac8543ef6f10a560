"""Slash commands and `!`: their names, their parsing, and their help."""

import re
from difflib import get_close_matches

from textual.strip import Strip

from stella.core.errors import UsageError
from stella.frontends.tui.blocks import TableBlock, TextBlock, TranscriptBlock
from stella.frontends.tui.rows import row, truncate

# `/usr/bin/env is missing` is a task, not a command.
_COMMAND = re.compile(r"/[a-z]*(?=\s|$)")
# `![alt](image.png)`, `!!!` and `!= is wrong` are text.
_SHELL_COMMAND = re.compile(r"!(?![!=?]|\[\S)\s*(\S.*)", re.DOTALL)
COMMANDS = {
    "/help": "Commands and keys",
    "/model": "Show or change the model",
    "/plan": "Read-only tools, on or off",
    "/tools": "What the model can call",
    "/diff": "All that this chat has changed",
    "/files": "Go to the Files touched panel",
    "/undo": "Take back the latest change",
    "/compact": "Summarise the conversation",
    "/clear": "Start a new conversation",
    "/resume": "Go on with an earlier one",
    "/quit": "Leave",
}
_PREFIXES = (("@path", "Attach a file; Tab completes"), ("!cmd", "Run a command yourself"))
# Two to a row, so that all of the help fits beside the panel at 80 by 24.
_KEYS = (
    ("Ctrl+J", "New line", "Ctrl+F", "Latest diff"),
    ("↑ ↓", "History", "Ctrl+O", "Latest output"),
    ("Esc", "Stop, back", "Ctrl+T", "Panel on, off"),
    ("PgUp", "Scroll", "Tab", "Choose an item"),
)
_MODELS = (
    ("/model anthropic", "Or openai, openrouter, gemini. Asks for a key if none is set"),
    ("/model openai/NAME", "A model by its name"),
    ("/model ollama/NAME", "Ollama, with no key"),
    ("/model local/NAME URL", "Any OpenAI-compatible server"),
    ("/model script/FILE", "Replay a file"),
)


def parse_command(text: str) -> list[str]:
    """The words of a slash command, or none if the text is a task for the model."""
    if not _COMMAND.match(text):
        return []
    name, *arguments = text.split()
    if name not in COMMANDS:
        near = get_close_matches(name, COMMANDS, 1) or ["/help"]
        raise UsageError(f"there is no command {name}; try {near[0]}")
    if len(arguments) > (2 if name == "/model" else 0):
        expected = "a name, and perhaps a URL" if name == "/model" else "no arguments"
        raise UsageError(f"{name} takes {expected}")
    return [name, *arguments]


def shell_command(text: str) -> str | None:
    """The command of a prompt such as `!make test`."""
    match = _SHELL_COMMAND.match(text)
    return match[1] if match else None


class _KeysBlock(TranscriptBlock):
    def rows(self, width: int) -> list[Strip]:
        return [
            truncate(row((f"{a:<10}", "cyan"), f"{b:<12}", (f"{c:<8}", "cyan"), d), width)
            for a, b, c, d in _KEYS
        ]


def help_blocks() -> list[TranscriptBlock]:
    return [TableBlock("Commands and keys", (*COMMANDS.items(), *_PREFIXES)), _KeysBlock()]


def model_blocks(model: str | None) -> list[TranscriptBlock]:
    if model:
        return [TableBlock(f"The model is {model}. To change it:", _MODELS)]
    hint = (
        "With ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY set, "
        "Stella starts with a model. `stella demo` is a tour that needs none."
    )
    return [TableBlock("There is no model yet. Choose one:", _MODELS), TextBlock("", hint, "dim")]
