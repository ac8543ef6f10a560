"""What Stella tells the model: the files in prompts/, and the workspace's own AGENTS.md."""

import functools
import os
import sys
from pathlib import Path

from stella.core.events import Emit, Notice
from stella.core.text import well_formed
from stella.fs.encoding import NotTextError, decode_text, with_lf
from stella.fs.files import read_regular

AGENTS_FILE = "AGENTS.md"
MAX_AGENTS_BYTES = 32 << 10
UNREADABLE = "\ufffd"
NOT_UTF8 = "has letters that are not UTF-8, which the model will miss; save it as UTF-8"


def prompt(name: str, **values: object) -> str:
    """The text of prompts/NAME.md, with its {fields} filled in."""
    return well_formed(_template(name).format(**values))


def system_prompt(root: Path, emit: Emit) -> str:
    parts = [prompt("system", root=root, platform="macOS" if sys.platform == "darwin" else "Linux")]
    if notes := _project_notes(root, emit).strip():
        parts.append(prompt("project", notes=notes))
    return "\n\n".join(parts)


@functools.cache
def _template(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()


def _project_notes(root: Path, emit: Emit) -> str:
    try:
        text, is_whole = read_text(root / AGENTS_FILE, MAX_AGENTS_BYTES, inside=root)
    except FileNotFoundError:
        return ""
    except OSError as error:
        emit(Notice(f"{AGENTS_FILE} is left out of the prompt: {error.strerror or error}"))
        return ""
    # The last character may have been cut in two.
    if UNREADABLE in text[:-1]:
        emit(Notice(f"{AGENTS_FILE} {NOT_UTF8}"))
    if not is_whole:
        emit(
            Notice(f"only the first {MAX_AGENTS_BYTES >> 10} KiB of {AGENTS_FILE} is in the prompt")
        )
        text += f"\n[{AGENTS_FILE} goes on. Read the rest if you need it.]"
    return text


def read_text(path: Path, limit: int, *, inside: Path | None) -> tuple[str, bool]:
    """The first `limit` bytes as text, and whether that is all.

    Give the workspace as `inside` for a project's file: a cloned link must not send a private file
    away.
    """
    target = Path(os.path.realpath(path))
    if inside and not target.is_relative_to(os.path.realpath(inside)):
        raise OSError("it is a link to a file outside the workspace")
    data = read_regular(target, limit)
    try:
        # A stray byte in prose costs one character, and the model reads past it.
        return with_lf(decode_text(data[:limit], errors="replace")), len(data) <= limit
    except NotTextError as error:
        raise OSError(str(error)) from None
