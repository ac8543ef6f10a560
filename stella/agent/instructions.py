"""What Stella tells the model: the files in prompts/, and the workspace's own AGENTS.md."""

import codecs
import functools
import os
import stat
import sys
from pathlib import Path

from stella.core.events import Emit, Notice
from stella.core.text import well_formed

AGENTS_FILE = "AGENTS.md"
MAX_AGENTS_BYTES = 32 << 10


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
        data = _read_inside(root, root / AGENTS_FILE)
    except FileNotFoundError:
        return ""
    except OSError as error:
        emit(Notice(f"{AGENTS_FILE} is left out of the prompt: {error.strerror or error}"))
        return ""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data[:MAX_AGENTS_BYTES].decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if len(data) > MAX_AGENTS_BYTES:
        emit(
            Notice(f"only the first {MAX_AGENTS_BYTES >> 10} KiB of {AGENTS_FILE} is in the prompt")
        )
        text += f"\n[{AGENTS_FILE} goes on. Read the rest if you need it.]"
    return text.replace("\r\n", "\n")


def _read_inside(root: Path, path: Path) -> bytes:
    """One byte more than the limit, at most. A cloned link must not send a private file away."""
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(os.path.realpath(root)):
        raise OSError("it is a link to a file outside the workspace")
    if not stat.S_ISREG(target.stat().st_mode):
        raise OSError("it is not a regular file")
    with target.open("rb") as file:
        return file.read(MAX_AGENTS_BYTES + 1)
