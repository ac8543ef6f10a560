"""Reuse a value that was worked out from files, for as long as they give the same answers.

The computation must reach the disk and the environment only through this module's functions, or
others that `observe` has wrapped. A `Memo` notes their arguments and results, and later repeats
just those calls. So it needs no events and no timestamps, and is exact on any file system.
"""

import os
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from stella.core.log import suppress
from stella.fs import paths

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class _Observation(NamedTuple):
    repeat: Callable[[], Any]
    result: Any


_observations: ContextVar[dict[Hashable, _Observation] | None] = ContextVar("seen", default=None)


class Memo(Generic[_Value]):
    """The latest result of `compute`. Several threads may use it at once."""

    def __init__(self, compute: Callable[..., _Value]) -> None:
        self._compute = compute
        self._latest: tuple[tuple[Hashable, ...], list[_Observation], _Value] | None = None

    def get(self, *arguments: Hashable) -> _Value:
        if latest := self._latest:
            given, observations, value = latest
            if given == arguments and all(repeat() == result for repeat, result in observations):
                return value
        seen: dict[Hashable, _Observation] = {}
        token = _observations.set(seen)
        try:
            value = self._compute(*arguments)
        finally:
            _observations.reset(token)
        self._latest = arguments, [*seen.values()], value
        return value


def observe(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Wrap a function that changes nothing, takes hashable arguments and returns a frozen value."""

    def wrapper(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        if (seen := _observations.get()) is None:
            return function(*arguments, **keywords)
        # Asked only once, so that a file that changes meanwhile cannot give two answers.
        if (key := (function, arguments, *keywords.items())) not in seen:
            repeat = partial(function, *arguments, **keywords)
            seen[key] = _Observation(repeat, repeat())
        result: _Value = seen[key].result
        return result

    return wrapper


lexists = observe(paths.lexists)
find_upward = observe(paths.find_upward)
isdir: Callable[[str], bool] = observe(os.path.isdir)
isfile: Callable[[str], bool] = observe(os.path.isfile)
abspath: Callable[[str], str] = observe(os.path.abspath)
realpath: Callable[[str], str] = observe(os.path.realpath)
expanduser: Callable[[str], str] = observe(os.path.expanduser)
getenv: Callable[[str], str | None] = observe(os.getenv)


@observe
def link_target(path: str) -> str | None:
    """None if this is not a symlink, or is not there."""
    try:
        return os.readlink(path)
    except OSError:
        return None


@observe
def subfolders(folder: str) -> tuple[str, ...]:
    return _entries(folder, lambda entry: entry.is_dir(follow_symlinks=False))


@observe
def symlinks_in(folder: str) -> tuple[str, ...]:
    return _entries(folder, os.DirEntry.is_symlink)


def _entries(folder: str, is_wanted: Callable[[os.DirEntry[str]], bool]) -> tuple[str, ...]:
    if paths.lexists(folder):
        with suppress(OSError), os.scandir(folder) as entries:
            return tuple(each.path for each in entries if is_wanted(each))
    return ()
