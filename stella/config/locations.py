"""Where settings and state live: the user scope, the workspace, and its store."""

import os
import re
from functools import cached_property
from pathlib import Path

from stella.core.errors import UsageError
from stella.core.frozen import frozen
from stella.fs.paths import find_upward, home_folder

SETTINGS_FILE = "stella.toml"
STATE_FOLDER = ".stella"
STORE_FILE = "store.db"
PRIVATE_FOLDER = "private"
_MARKERS = (".git", SETTINGS_FILE, f"{STATE_FOLDER}/{STORE_FILE}")

# How a message quotes a command that uses the store.
_STORE_COMMAND = r"`stella (?=(?:chat|files|gc|runs|tools|undo)\b)"


@frozen
class StoreLocation:
    """Where the store of the workspace `root` is. Both are real paths."""

    root: Path
    # `--state-dir`, which is outside the workspace.
    state_dir: Path | None = None

    @cached_property
    def folder(self) -> Path:
        """The folder that holds `STORE_FILE` and `PRIVATE_FOLDER`."""
        if self.state_dir is None:
            return self.root / STATE_FOLDER
        # At the top, this would slow the start of `stella --help` and `stella diff`.
        from blake3 import blake3

        # Each workspace has its own, or an undo could put one's files into another.
        digest = blake3(bytes(self.root)).hexdigest()[:16]
        return self.state_dir / f"{self.root.name[:50]}-{digest}"


def with_state_dir(message: str, state_dir: str | Path | None) -> str:
    """Add the flag to each command that a message suggests, or it would act on another store."""
    if state_dir is None:
        return message
    import shlex

    flag = f"--state-dir {shlex.quote(str(state_dir))}"
    return re.sub(_STORE_COMMAND, lambda match: f"{match[0]}{flag} ", message)


def user_scope() -> Path:
    """The user's own folder. It need not exist."""
    if named := os.environ.get("STELLA_HOME"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    # An account with no home gets a path that cannot exist, never one relative to a project.
    return Path(home_folder() or os.devnull, STATE_FOLDER)


def current_folder() -> Path:
    return Path(_getcwd())


def find_workspace(
    named: str | os.PathLike[str] | None = None, start: str | Path | None = None
) -> Path:
    """The real path of the named folder, or else of the project around `start` or this one."""
    named = named or os.environ.get("STELLA_WORKSPACE")
    if named:
        root = os.path.realpath(named if os.path.isabs(named) else current_folder() / named)
    else:
        start = os.path.realpath(start) if start else _getcwd()
        root = find_upward(start, *_MARKERS, skip_home=True) or start
    if not os.path.isdir(root):
        raise UsageError(f"the workspace {root} is not a folder; give --workspace one that exists")
    if os.path.islink(state := os.path.join(root, STATE_FOLDER)):
        raise UsageError(
            f"{state} is a symlink, and could send Stella's state anywhere; "
            "remove it or make it a real folder"
        )
    return Path(root)


def _getcwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists; change to one that does") from None
