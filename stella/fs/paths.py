"""Operations on paths as strings, and a quick test for existence."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

# Folders that a project's checks fill by themselves, and that not every project ignores.
_CACHE_FOLDERS = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})

# Several times faster than `os.path.lexists` for a missing file, as most control files are.
lexists: Callable[[str], bool] = partial(os.access, mode=os.F_OK, follow_symlinks=False)
if not lexists("/"):
    # Older containers refuse faccessat2, and every file would seem to be missing.
    lexists = os.path.lexists


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    """The folders above an absolute path, innermost first."""
    while path not in ("/", ""):
        path = path.rpartition("/")[0] or "/"
        yield path


def folders_above(path: str) -> list[str]:
    """The folders above a relative path, outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """The absolute paths that are not below another of them, sorted."""
    unique = set(paths)
    return tuple(sorted(path for path in unique if unique.isdisjoint(ancestors(path))))


def fold_name(path: str) -> str:
    """One spelling for the names that macOS takes as one: in any case, and any Unicode form."""
    # `stella exec` does not need it.
    import unicodedata

    return unicodedata.normalize("NFD", path.casefold())


def home_folder() -> str | None:
    """The real path of the user's home folder, if the account has one."""
    home = os.path.expanduser("~")
    return os.path.realpath(home) if os.path.isabs(home) else None


def find_upward(start: str, *names: str, skip_home: bool) -> str | None:
    """The nearest folder, from `start` up, that holds one of `names`.

    With `skip_home`, the home folder counts only if it is `start`: a repository of dotfiles
    would otherwise claim every folder that the user has.
    """
    for folder in (start, *ancestors(start)):
        holds_one = any(lexists(f"{folder.rstrip('/')}/{name}") for name in names)
        if holds_one and not (skip_home and folder != start and folder == home_folder()):
            return folder
    return None


def cache_folder(path: str) -> str | None:
    """The cache folder, such as `__pycache__`, that holds this relative path, if one does."""
    # Ten times quicker for any other path, and a run can have 200,000.
    if "cache" not in path:
        return None
    caches = (each for each in folders_above(path) if os.path.basename(each) in _CACHE_FOLDERS)
    return next(caches, None)
