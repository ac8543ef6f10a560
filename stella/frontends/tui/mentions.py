"""`@path` in a prompt: which paths a text names, and how one that is being typed may go on."""

import os
import re
from collections.abc import Sequence
from heapq import nsmallest
from pathlib import Path
from typing import NamedTuple

from stella.fs.paths import folders_above

# Chinese and Japanese put no space between words.
_CJK = "\u2e80-\u9fff\uff00-\uffef"
# Not in the middle of a word, as in an e-mail address, a URL or a package's version.
_AT = rf"(?:(?<![\w@/\\.:+=-])|(?<=[{_CJK}]))@"
_QUOTED = r"""(?P<quote>["'])(?P<quoted>(?:(?!(?P=quote))[^\n]){0,1024})"""
_BARE = r"(?P<bare>(?:\\.|[^\s\\]){0,1024})"
_CODE = r"```[\s\S]*?(?:```|\Z)|`[^`\n]*`"
_DECORATORS = (
    r"^(?:[ \t]*@[\w.]+(?:\(.*\))?[ \t]*\n){1,20}"
    r"[ \t]*(?:async|def|class|export|function|public|private|protected)\b"
)
_MENTION = re.compile(rf"{_CODE}|{_DECORATORS}|{_AT}(?:{_QUOTED}(?P=quote)|{_BARE})", re.MULTILINE)
_BEING_TYPED = re.compile(rf"{_AT}(?:{_QUOTED}|(?![\"']){_BARE})\Z")
# Where a path may end and the sentence go on. `.route` does not end one, and a full stop does.
_END = re.compile(rf"\Z|[,;:!?)\]}}\"'\u2019\u201d\u2014{_CJK}]|\.(?!\w)")
_MAX_ENDS = 16


class PartialMention(NamedTuple):
    """A mention that is being typed: the column of its `@`, and the path so far."""

    start: int
    path: str


def mentioned_paths(text: str, root: Path) -> list[str]:
    """The paths to attach, each once. Code, decorators and words that name no file are left."""
    paths: dict[str, None] = {}
    for match in _MENTION.finditer(text):
        if path := match["quoted"] or (match["bare"] and _path_in(_unescape(match["bare"]), root)):
            paths[path] = None
    return list(paths)


def _path_in(word: str, root: Path) -> str | None:
    ends = [end.start() for end in _END.finditer(word) if end.start()]
    starts = [word[:end] for end in reversed(ends[:_MAX_ENDS] + ends[_MAX_ENDS:][-1:])]
    for path in (each for each in starts if not each.endswith(".")):
        full = os.path.join(root, os.path.expanduser(path) if path.startswith("~/") else path)
        # A folder needs a slash, or `@test` and `@docs` could not be plain words.
        if os.path.lexists(full) and ("/" in path or not os.path.isdir(full)):
            return path
    # A misspelt file in a real folder is passed on, so that the user sees why it was not attached.
    folder, name = os.path.split(starts[-1])
    return starts[-1] if folder and "." in name and os.path.isdir(root / folder) else None


def _unescape(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word)


def mention_of(path: str) -> str:
    """With backslashes, as a shell completes, so that a folder's can be typed on."""
    return "@" + re.sub(r"""[\s\\"'`]""", r"\\\g<0>", path)


def partial_mention(before_cursor: str) -> PartialMention | None:
    if "@" not in before_cursor or not (match := _BEING_TYPED.search(before_cursor)):
        return None
    return PartialMention(match.start(), match["quoted"] or _unescape(match["bare"] or ""))


def with_folders(files: Sequence[str]) -> list[str]:
    """The files that can be typed, and the folders that hold them, each with a slash at its end."""
    files = [path for path in files if path.isprintable()]
    one_per_folder = {os.path.dirname(path): path for path in files}.values()
    folders = {f"{folder}/" for path in one_per_folder for folder in folders_above(path)}
    return [*folders, *files]


def completions(typed: str, paths: Sequence[str], limit: int) -> list[str]:
    """The paths that hold the typed text: first those that start so, or whose name does."""
    wanted = typed.removeprefix("./").casefold()

    def rank(path: str) -> tuple[bool, bool, int, str]:
        folded = path.casefold().rstrip("/")
        is_name = folded.rpartition("/")[2].startswith(wanted)
        return not folded.startswith(wanted), not is_name, folded.count("/"), folded

    # A folder that has been typed out is followed by what it holds.
    typed_out = typed if typed.endswith("/") else None
    matches = (path for path in paths if wanted in path.casefold() and path != typed_out)
    return nsmallest(limit, matches, key=rank)
