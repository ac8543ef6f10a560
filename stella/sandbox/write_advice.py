"""The `--writable` flag that a hint or a notice advises, which opens no more than it must."""

import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from stella.core.text import one_line
from stella.fs.paths import ancestors, is_within, lexists
from stella.sandbox.backends.base import SandboxInstance
from stella.sandbox.command import Command
from stella.sandbox.control_files import ControlSnapshot
from stella.sandbox.toolchains.caches import Caches


class WriteAdvice(NamedTuple):
    """Chooses the flag for a path that one confined command could not change for good."""

    command: Command
    instance: SandboxInstance
    caches: Caches
    control: ControlSnapshot

    def is_off_limits(self, path: str) -> bool:
        """Whether it is a control file or is denied, so that no flag may be advised for it."""
        return self.control.covers(path) or self.control.is_denied(path)

    def cache_of(self, path: str) -> str | None:
        """The innermost cache that holds a path, or the one that a missing folder leads to."""
        caches = self.caches.places
        if holding := [each for each in caches if is_within(path, each)]:
            return holding[-1]
        return None if lexists(path) else next((x for x in caches if is_within(x, path)), None)

    def target_for(self, path: str) -> str:
        """A whole cache, since its toolchain writes all over it. Otherwise the nearest folder.

        If that is too wide, it is the first step from there towards `path` that is not.
        """
        way = [*reversed([*ancestors(path)]), path]
        start = self.cache_of(path) or next(filter(os.path.isdir, reversed(way)))
        below = [start, *(each for each in way if each != start and is_within(each, start))]
        return next((each for each in below if not self._is_too_wide(each, path)), below[-1])

    def flags(self, targets: Sequence[str]) -> str:
        """A clause that tells the reader how to make these writable."""
        quoted = {each: shlex.quote(one_line(each, 200)) for each in targets}
        verb = "add" if self.command.passthrough else "the user can give Stella"
        text = " ".join([verb, *(f"--writable {each}" for each in quoted.values())])
        if not (missing := [each for each in quoted if not lexists(each)]):
            return text
        if all(map(self._is_cache_folder, missing)):
            return f"{text}, after mkdir -p {' '.join(quoted[each] for each in missing)}"
        return f"{text}, after creating {'what is missing' if len(quoted) > 1 else 'it'}"

    def _is_cache_folder(self, path: str) -> bool:
        return bool(self.cache_of(path)) and not os.path.splitext(path)[1]

    def _is_too_wide(self, folder: str, written: str) -> bool:
        caches, plan = self.caches, self.instance.plan
        # Cargo's holds programs and a token.
        if folder == caches.folder_of("CARGO_HOME") or is_within(caches.home or "/", folder):
            return True
        # Each program has a folder of its own there.
        if folder == caches.folder_of("XDG_CACHE_HOME") != os.path.dirname(written):
            return True
        # Only Landlock cannot keep a path closed below a writable folder.
        if self.instance.backend.read_denial != "landlock":
            return False
        denied = [path for path, is_denied in plan.reads.rules if is_denied]
        return any(
            is_within(path, folder) and not any(is_within(path, x) for x in plan.mounts.writable)
            for path in (*denied, *self.control.protected)
        )
