"""Run a command on a view of the workspace that is thrown away, in a sandbox of its own."""

import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

from stella.config.locations import STATE_FOLDER, STORE_FILE
from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.fs.rmtree import rmtree
from stella.sandbox import Command, Outcome, Sandbox

View: TypeAlias = Literal["overlay", "copy", "read-only"]

MAX_COPY_BYTES = 256 << 20
MAX_COPY_FILES = 20_000
# Even reading the store would do harm: closing the file drops SQLite's locks on it.
_NOT_COPIED = (f"{STATE_FOLDER}/{STORE_FILE}", f"{STATE_FOLDER}/private")


class Throwaway:
    def __init__(
        self, root: Path, settings: SandboxSettings, cancel: threading.Event | None
    ) -> None:
        self._root = root
        # What the user opened to their tools is not a proof's to change, nor its denials theirs.
        self._settings = replace(settings, writable=(), fail_on_denial=False)
        self._cancel = cancel
        self._entries: list[tuple[str, int]] = []

    def views(self) -> Iterator[View]:
        """The best view, then the one to try if a command fails on it."""
        with closing(Sandbox.standalone(self._root, self._settings)) as sandbox:
            has_overlay = sandbox.has_overlay()
        if has_overlay:
            yield "overlay"
        # An overlay can fail on a folder's rename, on another owner's files and under a submount.
        if (entries := _bounded_entries(self._root)) is not None:
            self._entries = entries
            yield "copy"
        elif not has_overlay:
            yield "read-only"

    def run(self, command: Command, view: View) -> Outcome:
        if view != "copy":
            return self._launch(self._root, replace(command, view=view))
        holder = Path(os.path.realpath(tempfile.mkdtemp(prefix="stella-witness-")))
        try:
            copy = self._copy_into(holder)
            return self._launch(copy, replace(command, cwd=copy, env=self._env(command, copy)))
        finally:
            rmtree(str(holder))

    def _launch(self, root: Path, command: Command) -> Outcome:
        with closing(Sandbox.standalone(root, self._settings)) as sandbox:
            return sandbox.run(command, confined=True, cancel=self._cancel, is_last=True)

    def _copy_into(self, holder: Path) -> Path:
        copy = holder / "view" / (self._root.name or "root")
        try:
            # The sandbox opens the nearest git folder to writes. This one hides any real one.
            (holder / ".git").mkdir()
            copy.mkdir(parents=True)
            for path, mode in self._entries:
                # What cannot be read here, the command could not have read either.
                with suppress(FileNotFoundError, PermissionError):
                    if stat.S_ISDIR(mode):
                        (copy / path).mkdir()
                    else:
                        shutil.copy2(self._root / path, copy / path, follow_symlinks=False)
        except OSError as error:
            raise SandboxError(f"cannot copy the workspace to {holder}: {error.strerror}") from None
        return copy

    def _env(self, command: Command, copy: Path) -> dict[str, str]:
        env = dict(command.env)
        env["STELLA_TOOL_DIR"] = str(copy / Path(env["STELLA_TOOL_DIR"]).relative_to(self._root))
        if not (copy / ".git").exists() and (self._root / ".git").exists():
            env |= {"GIT_DIR": str(self._root / ".git"), "GIT_WORK_TREE": str(copy)}
        return env


def _bounded_entries(root: Path) -> list[tuple[str, int]] | None:
    """Each path to copy with its mode, a folder before what is in it. None if there is too much."""
    found: list[tuple[str, int]] = []
    waiting, size = [""], 0
    while waiting:
        folder = waiting.pop()
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                mode = status.st_mode
                if path.startswith(_NOT_COPIED):
                    continue
                if stat.S_ISDIR(mode):
                    waiting.append(f"{path}/")
                # A `.git` that is no folder points at a real repository.
                elif path == ".git" or not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                    continue
                found.append((path, mode))
                size += status.st_size
                if size > MAX_COPY_BYTES or len(found) > MAX_COPY_FILES:
                    return None
    return found
