"""`PathPolicy`: the one answer to "may this path be read, written or watched?".

A new path rule goes here, and nowhere else:

| A rule about   | Goes in                                | And is enforced by                 |
|----------------|----------------------------------------|------------------------------------|
| reading        | `_resolve`, `allows_listing`           | every file tool, and `search`      |
| a secret       | `reads.py`, by `allows_reading`        | all that reads, and the sandbox    |
| instructions   | `is_readable_project_file`             | AGENTS.md, and skills              |
| writing        | `resolve_for_writing`                  | the file tools that write          |
| a command      | `writable_folders`, `allows_change`    | the sandbox, and the ledger        |
| a control file | `control_files.py`                     | the sandbox, and the file tools    |
| watching       | `watch.py`                             | the tracker                        |
| saving         | `credentials.py`                       | the ledger's writer                |
| our own state  | `is_internal`, `is_store_file`         | the tracker, restore and `search`  |
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from stella.config.locations import PRIVATE_FOLDER, STATE_FOLDER, STORE_FILE, StoreLocation
from stella.config.settings import LedgerSettings, SandboxSettings
from stella.core.errors import ToolError
from stella.core.log import suppress
from stella.fs.paths import fold_name, is_within
from stella.fs.spelling import as_listed
from stella.policy.control_files import ControlFileFinder, ControlPaths
from stella.policy.globs import Globs
from stella.policy.watch import UsedFiles, WatchRules

if TYPE_CHECKING:
    from stella.policy.reads import ReadPolicy

_PROPOSED_TOOLS = f"{STATE_FOLDER}/tools/proposed/"
# PATH_MAX on Linux.
_PATH_BYTES = 4096


class PathPolicy:
    """Which paths of one workspace may be read, written and watched."""

    def __init__(
        self,
        root: Path,
        sandbox: SandboxSettings | None = None,
        ledger: LedgerSettings | None = None,
        control_files: tuple[str, ...] = (),
        state_dir: Path | None = None,
    ) -> None:
        """`root` and `state_dir` are real paths, with no symlink.

        `control_files` adds to the usual control files, by absolute path: the policy file, say.
        """
        sandbox, ledger = sandbox or SandboxSettings(), ledger or LedgerSettings()
        self.root = root
        self.store = StoreLocation(root, state_dir)
        self.only_write = Globs(ledger.only_write, root)
        self.watch = Globs(ledger.watch, root)
        named = (*control_files, *self._state_folder(sandbox))
        self._finder = ControlFileFinder(str(root), named)
        self._confines_all = sandbox.scope == "all"
        # Read once, so that a command that rewrites `.git` cannot widen the next sandbox.
        git_dir = self._finder.repository.verified_common_dir()
        self.writable_folders = tuple(str(x) for x in (root, *sandbox.writable, git_dir) if x)
        self.reads: ReadPolicy | None = None
        if sandbox.denies_reads:
            # Only those who deny something pay for loading this.
            from stella.policy import reads

            self.reads = reads.ReadPolicy(self.store, sandbox, self.writable_folders)

    def control_paths(self) -> ControlPaths:
        """The control files, as git's config has them now."""
        return self._finder.control_paths()

    def allows_change(self, path: str) -> bool:
        """Whether `--only-write` lets a run change this workspace path."""
        return not self.only_write or self.only_write.match(path)

    def watch_rules(self, used: UsedFiles, original: Callable[[str], bytes | None]) -> WatchRules:
        """The rules for one run. `original` gives what a file that the run changed held before."""
        return WatchRules(self.root, self.watch, used, original)

    def named_by(self, operand: str) -> set[str]:
        """The workspace paths that a command's operand may mean: a link, and where it leads."""
        paths = set()
        for follow in (True, False):
            with suppress(ToolError):
                paths.add(self._resolve(operand, follow=follow))
        return paths - {""}

    def is_readable_project_file(self, path: Path) -> bool:
        """Whether a project's file, such as AGENTS.md, is not a link to one outside it."""
        return self._relative(os.path.realpath(path)) is not None

    def allows_reading(self, path: Path) -> bool:
        """Whether no rule denies the file that this absolute path leads to."""
        if self.reads is None:
            return True
        self.reads.refresh()
        with suppress(OSError):
            return not self.reads.denies(os.path.realpath(path))
        return False

    def is_denied(self, path: str) -> bool:
        """The same for each workspace path of a walk, so it follows no symlink."""
        return self.reads is not None and self.reads.denies(os.path.join(self.root, path))

    def is_hidden(self, path: str) -> bool:
        """Whether a walk must pass over a path: it is denied, with no exception below it."""
        if not (self.reads and self.is_denied(path)):
            return False
        return not self.reads.has_exception_below(os.path.join(self.root, path))

    def allows_listing(self, path: str) -> bool:
        """Whether a walk of the workspace may show or enter this path."""
        return not is_internal(path)

    def resolve_for_reading(self, argument: str) -> str:
        """The workspace path that a tool's argument names. A refusal is a `ToolError`."""
        return self._unless_denied(self._resolve(argument))

    def resolve_for_searching(self, argument: str) -> str:
        """The same for a search by another program, which would not pass over what is denied."""
        path = self.resolve_for_reading(argument)
        folder = os.path.join(self.root, path).rstrip("/")
        for secret in self.reads.refresh().secrets if self.reads else ():
            if is_within(secret, folder):
                raise ToolError(
                    f"{path or 'the workspace'} holds {self._relative(secret)}, which is denied; "
                    "search a folder below it, or use grep in the shell"
                )
        return path

    def resolve_for_writing(self, argument: str, *, follow: bool = True) -> str:
        """The same for a path to change. With `follow` off, a symlink stands for itself."""
        path = self._resolve(argument, follow=follow)
        if not path or os.path.basename(argument) in ("", ".", ".."):
            raise ToolError(f"{argument} names a folder; give the path of a file")
        if owner := self._control_file_owner(path):
            raise ToolError(f"{path} belongs to {owner}; ask the user to change it themselves")
        self._unless_denied(path)
        if not self.allows_change(path):
            raise ToolError(
                f"{path} may not be changed; this run may write only to {self.only_write}"
            )
        return path

    def _unless_denied(self, path: str) -> str:
        """Writes are refused too: an edit tells what a file holds, and could not be undone."""
        if self.reads:
            self.reads.refresh()
            if self.is_hidden(path):
                raise ToolError(
                    f"{path or 'the workspace'} is denied by --hide-secrets or --deny-read; do "
                    "without it, or ask the user for --allow-read"
                )
        return path

    def _resolve(self, argument: str, *, follow: bool = True) -> str:
        """The relative POSIX path of what `argument` reaches; "" for the root itself."""
        full = os.path.join(self.root, self._decoded(argument))
        if len(os.fsencode(full)) >= _PATH_BYTES:
            raise ToolError(f"that path is too long, at over {_PATH_BYTES} bytes; shorten it")
        if argument.startswith("~/") and not os.path.lexists(self.root / "~"):
            # It means the home folder, and a folder named `~` is dangerous to remove.
            full = os.path.expanduser(argument)
        folder, name = os.path.split(full)
        if follow or name in ("", ".", ".."):
            real = os.path.realpath(full)
        else:
            real = os.path.join(os.path.realpath(folder), name)
        path = self._relative(real)
        if path is None:
            raise ToolError(
                f"{argument} leads outside the workspace; use a path inside {self.root}"
            )
        path = as_listed(str(self.root), path)
        if is_store_file(path):
            raise ToolError(f"{path} is Stella's own store; use `stella runs` or `stella files`")
        return path

    def _state_folder(self, sandbox: SandboxSettings) -> tuple[str, ...]:
        """What is protected of `--state-dir`."""
        if (state_dir := self.store.state_dir) is None:
            return ()
        # All of it, for other workspaces' stores, unless commands are meant to write there.
        is_shared = any(x.is_relative_to(state_dir) for x in (self.root, *sandbox.writable))
        return (str(self.store.folder if is_shared else state_dir),)

    def _control_file_owner(self, path: str) -> str | None:
        """Whose control file this is. Where `bash` is confined, its whole list applies."""
        of_git, of_stella = self._finder.fixed_paths()
        if self._confines_all:
            control = self.control_paths()
            of_git, of_stella = of_git + control.of_git, of_stella + control.of_stella
        absolute, proposed = (
            fold_name(os.path.join(self.root, x)) for x in (path, _PROPOSED_TOOLS)
        )
        if ".git" in fold_name(path).split("/") or any(
            is_within(absolute, fold_name(x)) for x in of_git
        ):
            return "git"
        covering = [each for each in map(fold_name, of_stella) if is_within(absolute, each)]
        if absolute.startswith(proposed):
            # A proposed tool grants nothing, unless a control file is a link to it.
            covering = [each for each in covering if each.startswith(proposed)]
        return "Stella's settings and state" if covering else None

    def _relative(self, real: str) -> str | None:
        prefix = os.path.join(self.root, "")
        return real[len(prefix) :] if f"{real}/".startswith(prefix) else None

    def _decoded(self, argument: str) -> str:
        r"""Decode the `\xNN` that Stella shows for a byte that is not UTF-8, and its `\n`.

        Only in a name that exists: in a new one, such as `src\xdata.py`, they mean themselves.
        """
        try:
            raw = argument.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raw = None
        if raw is None or b"\0" in raw:
            raise ToolError(f"{argument!r} holds a character that no path can; check the name")
        names = raw.split(b"/")
        for index, name in enumerate(names[:_PATH_BYTES]):
            if b"\\" in name:
                decoded = re.sub(rb"\\x([89a-f][0-9a-f])", lambda x: bytes([int(x[1], 16)]), name)
                folder = os.path.join(bytes(self.root), b"/".join([*names[:index], b""]))
                choices = name, decoded.replace(rb"\n", b"\n"), decoded
                names[index] = next((x for x in choices if os.path.lexists(folder + x)), name)
        return os.fsdecode(b"/".join(names))


def is_internal(path: str) -> bool:
    """Whether a workspace path is git's folder or Stella's own state, wherever it is nested."""
    folder, _, name = path.rpartition("/")
    if name == ".git":
        return True
    if folder.rpartition("/")[2] != STATE_FOLDER:
        return False
    return name in (PRIVATE_FOLDER, ".gitignore") or is_store_file(f"{STATE_FOLDER}/{name}")


def is_store_file(path: str) -> bool:
    """Whether this is one of SQLite's files. Even a read does harm: `close` drops their locks."""
    return path.casefold().startswith(f"{STATE_FOLDER}/{STORE_FILE}")


def absent_path_notices(settings: SandboxSettings, option: str) -> tuple[str, ...]:
    """One for each denied path that does not exist, under the caller's name for the option."""
    why = "it is a path and not a pattern, and holds once the path exists"
    absent = (path for path in settings.deny_read if not os.path.lexists(path))
    return tuple(f"{option} names {path}, which does not exist; {why}" for path in absent)
