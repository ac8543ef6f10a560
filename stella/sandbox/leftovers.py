"""Notices for what a command wrote in vain: files in /tmp, and downloads in a throwaway cache."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from stella.core.text import one_line
from stella.fs.paths import is_within, outermost
from stella.sandbox.toolchains.caches import SYSTEM_TEMP
from stella.sandbox.write_advice import WriteAdvice

_FILES_SHOWN, _FILES_COUNTED = 5, 10_000
_MAX_CACHES = 10
# What toolchains leave for themselves at the top of /tmp, and anywhere in a cache.
_NO_OUTPUT = r"hsperfdata_.*|node-compile-cache|v8-compile-cache-.*|\.(java|attach)_pid\d+|.*\.lock"
_NO_DOWNLOAD = (
    r".*\.lock|lock|CACHEDIR\.TAG|\.git(ignore)?|_logs|_update-notifier-last-checked"
    r"|\.(package|global)-cache.*|interpreter-v\d+"
)


class Leftovers:
    """What one command wrote that is thrown away."""

    def __init__(self, advice: WriteAdvice) -> None:
        self._advice = advice
        self._in_temp: str | None = None
        # Both as what `--writable` would have to name.
        self._caches: set[str] = set()
        self._ignored: set[str] = set()

    def add_layer(self, upper: str, lower: str) -> None:
        if lower == SYSTEM_TEMP:
            self._in_temp = _temp_notice(upper, self._advice)
        if self._advice.instance.plan.reaches_hosts:
            self._caches.update(_written_caches(upper, lower, self._advice))

    def add_moved(self, moved: list[tuple[str, str]]) -> None:
        """Each is a folder in $TMPDIR, and the cache that it stands in for."""
        self._caches.update(x for pair in moved for x in _written_caches(*pair, self._advice))

    def ignore_moved(self, moved: list[tuple[str, str]]) -> None:
        """Say nothing of the caches that a session's earlier commands have filled."""
        self._ignored.update(x for pair in moved for x in _written_caches(*pair, self._advice))

    def notices(self) -> Iterator[str]:
        if self._in_temp:
            yield self._in_temp
        if targets := outermost(self._caches - self._ignored):
            names = ", ".join(one_line(each, 120) for each in targets)
            flags = self._advice.flags(targets)
            yield f"what was written to {names} is thrown away; to keep downloads, {flags}"


def _temp_notice(upper: str, advice: WriteAdvice) -> str | None:
    """Name the files in `upper`, the upper directory of the layer over /tmp."""
    caches, plan = advice.caches, advice.instance.plan
    # A home folder may be in /tmp.
    own = {*caches.places, f"{caches.home}/.config/go/telemetry"} - {SYSTEM_TEMP}

    def is_no_output(path: str) -> bool:
        folder, name = os.path.split(path)
        return path in own or (folder == SYSTEM_TEMP and bool(re.fullmatch(_NO_OUTPUT, name)))

    if not (found := list(islice(_files_in(upper, SYSTEM_TEMP, is_no_output), _FILES_COUNTED))):
        return None
    names = ", ".join(one_line(path, 120) for path in found[:_FILES_SHOWN])
    if rest := len(found[_FILES_SHOWN:]):
        names += f" and {'at least ' * (len(found) == _FILES_COUNTED)}{rest:,} more"
    remedy = "write it to the workspace"
    if plan.shares_stdio:
        if allowed := [path for path in found if not advice.is_off_limits(path)]:
            remedy += f", or {advice.flags([_temp_target(allowed, advice)])}"
    elif plan.temp:
        remedy += ", or to $TMPDIR, which lasts for the session"
    return f"what was left in {SYSTEM_TEMP} is thrown away: {names}; to keep a file, {remedy}"


def _temp_target(paths: list[str], advice: WriteAdvice) -> str:
    """One that covers all these files, unless it would cover the home folder too."""
    common = os.path.commonpath(paths)
    return advice.target_for(paths[0] if is_within(advice.caches.home or "/", common) else common)


def _written_caches(folder: str, real: str, advice: WriteAdvice) -> list[str]:
    """What must be writable to keep the caches' files in `folder`, which stands in for `real`."""
    caches, found = advice.caches, list[str]()
    # It holds only what Go compiled, and nearly every Go command writes to it.
    go_build = caches.folder_of("GOCACHE")

    def is_skipped(path: str) -> bool:
        if path == go_build or any(is_within(path, each) for each in found):
            return True
        if not any(is_within(path, each) or is_within(each, path) for each in caches.places):
            return True
        return bool(re.fullmatch(_NO_DOWNLOAD, os.path.basename(path))) and not any(
            is_within(each, path) for each in caches.places
        )

    for path in () if real == go_build else _files_in(folder, real, is_skipped):
        if advice.cache_of(path) and not advice.is_off_limits(path):
            found.append(advice.target_for(path))
        if len(found) == _MAX_CACHES:
            break
    return found


def _files_in(top: str, real: str, is_skipped: Callable[[str], bool]) -> Iterator[str]:
    """By their paths below `real`. A folder that cannot be listed stands for its files."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        if folder and is_skipped(real + folder):
            continue
        try:
            with os.scandir(f"{top}{folder}") as listing:
                entries = sorted(listing, key=lambda each: each.name)
        except OSError:
            yield real + folder
            continue
        for entry in entries:
            path = f"{real}{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{folder}/{entry.name}")
            elif (entry.is_symlink() or entry.is_file()) and not is_skipped(path):
                yield path
