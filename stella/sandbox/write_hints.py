"""The hint for a write that the sandbox refused, with the flag that would allow it.

The kernel tells Stella nothing of a refusal. So the evidence is an error in the command's output
or, where that cannot be read, a write that the command line itself spells out.
"""

import os
import re
import shlex
import signal
from collections.abc import Iterator
from glob import glob
from itertools import takewhile
from typing import NamedTuple

from stella.core.log import suppress
from stella.core.text import one_line
from stella.fs.paths import ancestors, is_within, lexists
from stella.sandbox.backends.base import Backend
from stella.sandbox.command import Command
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.toolchains.caches import Caches, moved_folder
from stella.sandbox.write_advice import WriteAdvice

_PATH = r"""['"`\u2018](\.{0,2}/[^'"`\u2019]*)|(?<![^\s(=\[])(\.{0,2}/[^\s:'"()\],]+)"""
# Cargo names the path this many lines above the cause.
_LINES_ABOVE = 3
_WRAPPED_LINES = 2
_MAX_ERRORS = 100
# Without one of these a command line spells out no write, and the shell's parser is not loaded.
_MAY_WRITE = r">|\b(touch|mkdir|tee|cp|mv|ln|install|rm|rmdir|dd)\b"


class WriteHints(NamedTuple):
    """What one confined command was allowed to write."""

    command: Command
    backend: Backend
    plan: LaunchPlan
    temp: str
    caches: Caches
    advice: WriteAdvice

    def after(self, output: bytes | None, exit_code: int) -> Iterator[str]:
        """The hints for its failure. `output` is None if it went where it cannot be read."""
        # A shell's codes for a program that could not run, or that a signal ended.
        has_other_cause = 126 <= exit_code < 128 + signal.NSIG
        hint = self._from_command_line() if output is None else self._from(output, has_other_cause)
        if hint:
            yield hint
        if folder := self._missed_uv_cache():
            yield (
                f"uv cannot write its cache on the {self.backend.name} backend, so it had an empty "
                f"one; for the packages in yours, {self.advice.flags([folder])}"
            )

    def _from(self, output: bytes, has_other_cause: bool) -> str | None:
        lines = os.fsdecode(output).splitlines()
        certain = self.backend.write_errors
        ambiguous = () if has_other_cause else self.backend.ambiguous_write_errors
        errors = [
            (number, is_certain)
            for number, line in enumerate(map(str.lower, lines))
            if (is_certain := any(x in line for x in certain)) or any(x in line for x in ambiguous)
        ]
        has_unnamed_write = False
        # The last first: a program goes on after a refusal that does not matter.
        for number, is_certain in reversed(errors[-_MAX_ERRORS:]):
            above = lines[max(number - _LINES_ABOVE, 0) : number]
            path = self._path_in([*above, _unwrapped(lines[number : number + 1 + _WRAPPED_LINES])])
            if path and (text := self._explain(path, is_certain=is_certain)):
                return text
            has_unnamed_write |= is_certain and not path
        if has_unnamed_write:
            rule = "the sandbox writes only to the workspace and $TMPDIR, and not to a control file"
            return f"{rule}; add an existing folder with --writable DIR"
        return None

    def _from_command_line(self) -> str | None:
        if not re.search(_MAY_WRITE, script := shlex.join(self.command.argv)):
            return None
        from stella.shell.writes import explicit_writes

        for each in explicit_writes(script, self.caches.home or "/"):
            if text := self._explain(self._real(each), is_certain=False, is_write=True):
                return text
        return None

    def _path_in(self, lines: list[str]) -> str | None:
        """The path that an error is about: the last on its line, or above an indented cause."""
        for line in reversed(lines if lines[-1].startswith((" ", "\t")) else lines[-1:]):
            # Many programs begin with their own path.
            name, _, rest = line.partition(": ")
            line = rest if os.path.isfile(name) and os.access(name, os.X_OK) else line
            if found := re.findall(_PATH, line):
                return self._real("".join(found[-1]))
        return None

    def _real(self, path: str) -> str:
        path = os.path.join(self.command.cwd, path.partition("\0")[0])
        # A link in /proc may be unreadable.
        with suppress(OSError):
            return os.path.realpath(path)
        return os.path.normpath(path)

    def _explain(self, path: str, *, is_certain: bool, is_write: bool = False) -> str | None:
        shown = one_line(path, 200)
        writable = (*self.plan.mounts.writable, *self.backend.always_writable, self.temp)
        is_writable = any(is_within(path, each) for each in writable)
        if any(is_within(path, each) for each in self.plan.mounts.read_only):
            is_refused = is_certain or is_write
            return f"the sandbox protects {shown}; change it outside" if is_refused else None
        if self.plan.reads.denies(path):
            # That has a hint of its own.
            return None
        existing = next(each for each in (path, *ancestors(path)) if lexists(each))
        # If it is closed outside the sandbox too, no flag would help.
        if is_writable or not os.access(existing, os.W_OK):
            return None
        is_special = not (os.path.isdir(existing) or os.path.isfile(existing))
        if any(is_within(path, each) for each in self.plan.layers.folders):
            if not (is_certain or _has_other_owner(existing, self.plan.layers.folders)):
                return None
        # Where mounts refuse a write, Landlock is left only the devices.
        elif self.backend.write_errors and not (is_certain or is_write or is_special):
            return None
        if self.advice.is_off_limits(path):
            return f"the sandbox protects {shown}; change it outside"
        target = existing if is_special else self.advice.target_for(path)
        return f"the sandbox refused a write to {shown}; {self.advice.flags([target])}"

    def _missed_uv_cache(self) -> str | None:
        """The user's cache, if uv looked for a wheel in the one that replaced it, and got none."""
        moved, real = moved_folder(self.temp, "UV_CACHE_DIR"), self.caches.folder_of("UV_CACHE_DIR")
        if not (real and lexists(moved) and lexists(real)):
            return None
        looked = glob("wheels-v*/*", root_dir=moved) or glob("simple-v*/*", root_dir=moved)
        return real if looked and not glob("archive-v*/*", root_dir=moved) else None


def _unwrapped(lines: list[str]) -> str:
    """An indented cause with the lines that hang below it, as uv wraps one to the terminal."""
    first, *rest = lines
    indent = len(first) - len(first.lstrip())
    if not indent or re.search(_PATH, first):
        return first
    return " ".join([first, *takewhile(lambda line: line[: indent + 1].isspace(), rest)])


def _has_other_owner(path: str, layers: tuple[str, ...]) -> bool:
    """Whether a layer would have to copy what is not the user's, in order to change this path."""
    with suppress(OSError):
        below = takewhile(lambda each: each not in layers, (path, *ancestors(path)))
        owners = {(x.st_uid, x.st_gid) for x in map(os.stat, below)}
        return bool(owners - {(os.geteuid(), os.getegid())})
    return False
