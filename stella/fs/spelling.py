"""One spelling for a path on a file system that ignores case or Unicode form, as macOS's does."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from stella.core.log import suppress
from stella.fs.paths import ancestors, fold_name, lexists


def ignores_case(folder: str) -> bool:
    """Judged by one of its names, or if it has none with a letter, by the folder above."""
    for each in (folder, *ancestors(folder)):
        with suppress(OSError):
            names = set(os.listdir(each))
            if other := next((x for x in map(_in_other_case, names) if x not in names), None):
                return lexists(f"{each}/{other}")
    return False


def as_listed(root: str, path: str) -> str:
    """A relative path with each name that exists spelled as its folder lists it.

    `realpath` keeps the spelling that it is given.
    """
    return _as_listed(root, path, _names_by_fold)


def respelled(root: str, paths: Iterable[str]) -> dict[str, str]:
    """Each of these paths that leads to another of them, as after `mv a A`, and that other."""
    if not ignores_case(root):
        return {}
    alike = defaultdict(list)
    for path in paths:
        alike[fold_name(path)].append(path)
    list_once = cache(_names_by_fold)
    return {
        path: listed
        for group in alike.values()
        if len(group) > 1
        for path in group
        if (listed := _as_listed(root, path, list_once)) != path and listed in group
    }


def _as_listed(root: str, path: str, list_names: Callable[[str], dict[str, list[str]]]) -> str:
    folder = root
    for name in path.split("/"):
        # For a plain name where case matters, this is the only call, and no folder is listed.
        other = _in_other_case(name)
        may_differ = not name.isascii() or (other != name and lexists(f"{folder}/{other}"))
        if may_differ and lexists(f"{folder}/{name}"):
            alike = list_names(folder).get(fold_name(name), [name])
            name = name if name in alike else alike[0]
        folder += f"/{name}"
    return folder[len(root) + 1 :]


def _names_by_fold(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError):
        for name in os.listdir(folder):
            names[fold_name(name)].append(name)
    return names


def _in_other_case(name: str) -> str:
    """Only the ASCII letters change, since file systems differ about the rest."""
    return os.fsdecode(os.fsencode(name).swapcase())
