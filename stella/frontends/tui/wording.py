"""What the chat says of itself: the help, the way to a model, and how a turn ended."""

import os
from pathlib import Path

from stella.core import __version__
from stella.core.report import Summary
from stella.core.text import counted
from stella.frontends.tui.blocks import Block, Listing, Note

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
    ("/model script/FILE", "Replay a script"),
)


def welcome(root: Path) -> Block:
    home = os.path.expanduser("~")
    workspace = Path("~", root.relative_to(home)) if root.is_relative_to(home) else root
    return Note(f"Stella {__version__}", f"in {workspace}", "dim", mark_style="bold")


def help_blocks() -> list[Block]:
    return [Listing("Commands", tuple(COMMANDS.items())), Listing("Keys", _KEYS)]


def model_blocks(model: str | None) -> list[Block]:
    if model:
        return [Listing(f"The model is {model}. To change it:", _MODELS)]
    later = (
        "With ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY set, "
        "Stella starts with a model. `stella demo` is a tour that needs none."
    )
    return [Listing("There is no model yet. Choose one:", _MODELS), Note("", later, "dim")]


def ending(summary: Summary, *, was_interrupted: bool) -> list[Block]:
    blocks: list[Block] = []
    if summary.status == "aborted" and was_interrupted:
        blocks.append(Note("■", "Interrupted", mark_style="yellow"))
    elif summary.reason and (summary.status == "aborted" or summary.violations):
        # Any other error has been shown as an event.
        blocks.append(Note("✗", summary.reason, "red"))
    records = summary.files_touched + summary.shell_changes
    if changed := {record.path for record in records if record.crud_events != ("R",)}:
        added = sum(record.lines_added for record in records)
        removed = sum(record.lines_removed for record in records)
        what = f"{counted(len(changed), 'file')} +{added} -{removed}"
        blocks.append(Note("·", f"Run {summary.run_id} changed {what}", "dim"))
    return blocks
