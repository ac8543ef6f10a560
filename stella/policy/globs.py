"""The user's path patterns, for --only-write and --watch. They read as in .gitignore."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from stella.core.errors import UsageError
from stella.git import wildmatch
from stella.git.ignore import compile_glob


class Globs:
    """A list of patterns, matched against paths relative to the workspace."""

    def __init__(self, globs: Iterable[str], root: Path) -> None:
        self.globs = tuple(_from_root(glob, root) for glob in globs)
        self._tests = [_compiled(glob) for glob in self.globs]

    def __bool__(self) -> bool:
        return bool(self.globs)

    def __str__(self) -> str:
        return ", ".join(self.globs)

    def match(self, path: str) -> bool:
        """Whether a pattern matches this file, or a folder above it."""
        return any(test(path) for test in self._tests)

    def may_match_below(self, folder: str) -> bool:
        return any(_leads_into(glob, folder) for glob in self.globs)


def _from_root(glob: str, root: Path) -> str:
    """In an ignore file `./src` and `$PWD/src` match nothing, but a person means `/src`."""
    # A workspace at /app may well hold a folder that the pattern /app names.
    is_absolute = not (root / str(root).lstrip("/")).exists()
    for start in (".", str(root)) if is_absolute else (".",):
        if glob == start or glob.startswith(f"{start}/"):
            below = glob.removeprefix(start)
            return below if below.strip("/") else "**"
    return glob


def _compiled(glob: str) -> Callable[[str], object]:
    test = compile_glob(glob)
    if test is None or ".." in glob.split("/"):
        raise UsageError(
            f"{glob} is not a valid pattern; write it from the workspace root as in .gitignore, "
            "such as src/**"
        )
    return test


def _leads_into(glob: str, folder: str) -> bool:
    if "/" not in glob.rstrip("/ "):
        return True
    wanted, names = (os.fsencode(each).split(b"/") for each in (glob.strip("/"), folder))
    for pattern, name in zip(wanted, names, strict=False):
        # A slash that is escaped or in brackets leaves half a pattern, and the question open.
        if b"**" in pattern or pattern.endswith(b" ") or wildmatch.translate(pattern) is None:
            return True
        if not wildmatch.matches(pattern, name):
            return False
    return True
