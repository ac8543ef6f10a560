"""Turn any spelling of a path into the one that the ledger uses, or refuse it."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from stella.config.locations import SETTINGS_FILE, STATE_FOLDER, STORE_FILE, user_scope
from stella.config.settings import LedgerSettings, SandboxSettings
from stella.core.errors import ToolError
from stella.policy.control_files import ControlFileFinder, ControlPaths
from stella.policy.globs import Globs
from stella.policy.watch import WatchRules

_STAGING_FOLDER = f"{STATE_FOLDER}/tools/proposed/"
# PATH_MAX on Linux.
_PATH_BYTES = 4096


class PathPolicy:
    """Which paths of one workspace may be read, written and watched."""

    def __init__(
        self,
        root: Path,
        sandbox: SandboxSettings | None = None,
        ledger: LedgerSettings | None = None,
    ) -> None:
        """`root` is a real path: absolute, with no symlink in it."""
        sandbox, ledger = sandbox or SandboxSettings(), ledger or LedgerSettings()
        self.root = root
        self.only_write = Globs(ledger.only_write, root)
        self.watch = Globs(ledger.watch, root)
        self._finder = ControlFileFinder(str(root))
        git_folder = [self._finder.git_folder] if self._finder.git_folder else []
        # Read once, so that a command that rewrites `.git` cannot widen the next sandbox.
        self.writable_folders = (str(root), *map(str, sandbox.writable), *git_folder)

    def control_paths(self) -> ControlPaths:
        """The control files, as git's config has them now."""
        return self._finder.control_paths()

    def allows_change(self, path: str) -> bool:
        """Whether `--only-write` lets a run change this workspace path."""
        return not self.only_write or self.only_write.match(path)

    def watch_rules(self, original: Callable[[str], bytes | None]) -> WatchRules:
        """The rules for one run. `original` gives what a file that the run changed held before."""
        return WatchRules(self.root, self.watch, original)

    def is_readable_project_file(self, path: Path) -> bool:
        """Whether a project's file, such as AGENTS.md, is not a link to one outside it."""
        return self._relative(os.path.realpath(path)) is not None

    def resolve_for_reading(self, spelled: str) -> str:
        return self._resolve(spelled)

    def _resolve(self, spelled: str, *, follow: bool = True) -> str:
        """The relative POSIX path of what `spelled` reaches; "" for the root itself.

        With `follow` off, a symlink in the last place stands for itself.
        """
        full = os.path.join(self.root, self._decoded(spelled))
        if len(os.fsencode(full)) >= _PATH_BYTES:
            raise ToolError(f"that path is too long, at over {_PATH_BYTES} bytes; shorten it")
        if spelled.startswith("~/") and not os.path.lexists(self.root / "~"):
            # It means the home folder, and a folder named `~` is dangerous to remove.
            full = os.path.expanduser(spelled)
        folder, name = os.path.split(full)
        if follow or name in ("", ".", ".."):
            real = os.path.realpath(full)
        else:
            real = os.path.join(os.path.realpath(folder), name)
        path = self._relative(real)
        if path is None:
            raise ToolError(f"{spelled} leads outside the workspace; use a path inside {self.root}")
        if path.casefold().startswith(f"{STATE_FOLDER}/{STORE_FILE}"):
            # Even a read does harm: closing the file would drop SQLite's locks on it.
            raise ToolError(f"{path} is Stella's own store; use `stella runs` or `stella files`")
        return path

    def resolve_for_writing(self, spelled: str, *, follow: bool = True) -> str:
        path = self._resolve(spelled, follow=follow)
        if not path or os.path.basename(spelled) in ("", ".", ".."):
            raise ToolError(f"{spelled} names a folder; give the path of a file")
        if owner := self.protector(path):
            raise ToolError(f"{path} belongs to {owner}; ask the user to change it themselves")
        if not self.allows_change(path):
            raise ToolError(
                f"{path} may not be changed; this run may write only to {self.only_write}"
            )
        return path

    def protector(self, path: str) -> str | None:
        """Whose control file this is, if it is one that no file tool may write."""
        # Without regard to case, since macOS has none.
        folded = path.casefold()
        if ".git" in folded.split("/") or self._is_within(folded, self.root / ".git"):
            return "git"
        if folded.startswith(_STAGING_FOLDER):
            return None
        ours = (self.root / SETTINGS_FILE, self.root / STATE_FOLDER, user_scope())
        if folded == SETTINGS_FILE or any(self._is_within(folded, place) for place in ours):
            return "Stella's settings and state"
        return None

    def _is_within(self, folded: str, place: Path) -> bool:
        inside = self._relative(os.path.realpath(place))
        return bool(inside) and f"{folded}/".startswith(f"{inside}/".casefold())

    def _relative(self, real: str) -> str | None:
        prefix = os.path.join(self.root, "")
        return real[len(prefix) :] if f"{real}/".startswith(prefix) else None

    def _decoded(self, spelled: str) -> str:
        r"""Take back the `\xNN` that Stella shows for a byte that is not UTF-8, and its `\n`."""
        try:
            raw = spelled.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raw = None
        if raw is None or b"\0" in raw:
            raise ToolError(f"{spelled!r} holds a character that no path can; check the name")
        unescaped = re.sub(rb"\\x([89a-f][0-9a-f])", lambda hit: bytes([int(hit[1], 16)]), raw)
        with_newlines = unescaped.replace(rb"\n", b"\n")
        # Only for a name that exists: in a new one, as in `src\new.py`, it is a Windows habit.
        if with_newlines != unescaped and os.path.lexists(bytes(self.root) + b"/" + with_newlines):
            unescaped = with_newlines
        if unescaped != raw and os.path.lexists(os.path.join(bytes(self.root), raw)):
            return os.fsdecode(raw)
        return os.fsdecode(unescaped)


def is_internal(path: str) -> bool:
    """Whether a workspace path is git's folder or Stella's own state, wherever it is nested."""
    folder, _, name = path.rpartition("/")
    if name == ".git":
        return True
    in_state = folder.rpartition("/")[2] == STATE_FOLDER
    return in_state and (name in ("private", ".gitignore") or name.startswith("store.db"))
