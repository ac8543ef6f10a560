"""The prompts, which are the Markdown files in this folder, and the workspace's AGENTS.md."""

import sys
from pathlib import Path

from stella.core.events import Emit, Notice
from stella.core.text import well_formed
from stella.fs.encoding import NotTextError, decode_text, with_lf
from stella.fs.files import read_regular
from stella.policy import PathPolicy

AGENTS_FILE = "AGENTS.md"
MAX_AGENTS_BYTES = 32 << 10
REPLACEMENT_CHARACTER = "\ufffd"
NOT_UTF8 = "has letters that are not UTF-8, which the model will miss; save it as UTF-8"


def prompt(name: str, **values: object) -> str:
    """The text of NAME.md, with its {fields} filled in."""
    template = Path(__file__).with_name(f"{name}.md").read_text("utf-8").strip()
    return well_formed(template.format(**values))


def system_prompt(paths: PathPolicy, emit: Emit) -> str:
    platform = "macOS" if sys.platform == "darwin" else "Linux"
    text = prompt("system", root=paths.root, platform=platform)
    notes = _read_agents_file(paths, emit).strip()
    return f"{text}\n\n{prompt('agents_md', notes=notes)}" if notes else text


def read_for_model(
    path: Path, limit: int, paths: PathPolicy, *, in_project: bool = True
) -> tuple[str, bool]:
    """The first `limit` bytes of a file as text, and whether that is all of it.

    A file `in_project` must stay there, or a cloned link could send a private file away.
    """
    if in_project and not paths.is_readable_project_file(path):
        raise OSError("it is a link to a file outside the workspace")
    if not paths.allows_reading(path) and path.exists():
        raise OSError("the user has denied reading it")
    data = read_regular(path, limit)
    try:
        # A stray byte in prose costs one character, and the model reads past it.
        return with_lf(decode_text(data[:limit], errors="replace")), len(data) <= limit
    except NotTextError as error:
        raise OSError(str(error)) from None


def _read_agents_file(paths: PathPolicy, emit: Emit) -> str:
    try:
        text, is_whole = read_for_model(paths.root / AGENTS_FILE, MAX_AGENTS_BYTES, paths)
    except FileNotFoundError:
        return ""
    except OSError as error:
        emit(Notice(f"{AGENTS_FILE} is left out of the prompt: {error.strerror or error}"))
        return ""
    # The last character may have been cut in two.
    if REPLACEMENT_CHARACTER in text[:-1]:
        emit(Notice(f"{AGENTS_FILE} {NOT_UTF8}"))
    if is_whole:
        return text
    emit(Notice(f"only the first {MAX_AGENTS_BYTES >> 10} KiB of {AGENTS_FILE} is in the prompt"))
    return f"{text}\n[{AGENTS_FILE} goes on. Read the rest if you need it.]"
