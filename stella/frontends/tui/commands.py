"""Slash commands: their names, their parsing, and their help."""

import re
from difflib import get_close_matches

from stella.core.errors import UsageError
from stella.frontends.tui.blocks import TableBlock, TextBlock, TranscriptBlock

# `/usr/bin/env is missing` is a task, not a command.
_COMMAND = re.compile(r"/[a-z]*(?=\s|$)")
COMMANDS = {
    "/help": "Commands and keys",
    "/model": "Show or change the model",
    "/tools": "What the model can call",
    "/files": "Go to the Files touched panel",
    "/undo": "Take back this chat's latest change",
    "/clear": "Start a new conversation",
    "/quit": "Leave",
}
_KEYS = (
    ("Ctrl+J", "New line (or \\ then Enter)"),
    ("↑ ↓", "Earlier prompts"),
    ("Esc", "Interrupt, or go back"),
    ("Ctrl+F", "Diff of the latest change"),
    ("Ctrl+O", "Output of the latest call"),
    ("Tab", "Choose a file or a call"),
    ("Ctrl+T", "Hide or show the panel"),
    ("PgUp", "Scroll back"),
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


def help_blocks() -> list[TranscriptBlock]:
    return [TableBlock("Commands", tuple(COMMANDS.items())), TableBlock("Keys", _KEYS)]


def model_blocks(model: str | None) -> list[TranscriptBlock]:
    if model:
        return [TableBlock(f"The model is {model}. To change it:", _MODELS)]
    hint = (
        "With ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY set, "
        "Stella starts with a model. `stella demo` is a tour that needs none."
    )
    return [TableBlock("There is no model yet. Choose one:", _MODELS), TextBlock("", hint, "dim")]
