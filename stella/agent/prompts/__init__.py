"""The prompts, which are the Markdown files in this folder, and files that join them."""

import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from stella.core.calls import ToolSpec
from stella.core.text import well_formed
from stella.fs.encoding import NotTextError, decode_text, with_lf
from stella.fs.files import read_regular
from stella.policy import PathPolicy

REPLACEMENT_CHARACTER = "\ufffd"
NOT_UTF8 = "has letters that are not UTF-8, which the model will miss; save it as UTF-8"


def prompt(name: str, **values: object) -> str:
    """The text of NAME.md, with its {fields} filled in."""
    return well_formed(_template(name).format(**values))


@cache
def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.md").read_text("utf-8").strip()


def system_prompt(root: Path, tools: Iterable[ToolSpec], notes: str) -> str:
    """It speaks only of what these tools can do. `notes` are the project's, and its skills."""
    name = "system_read_only" if all(each.read_only for each in tools) else "system"
    platform = "macOS" if sys.platform == "darwin" else "Linux"
    return f"{prompt(name, root=root, platform=platform)}\n\n{notes}".strip()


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
