"""What the daemon keeps from one call to the next: the path policy, the sandbox and the ledger.

Each call still gets a `Runtime` of its own, which reads the settings as they are then. It borrows
these parts if all that they were built from is the same, and otherwise they are built again.
"""

import os
import threading
from contextlib import closing
from pathlib import Path

from stella.config.locations import find_workspace, user_scope
from stella.config.settings import LedgerSettings, SandboxSettings
from stella.core import log
from stella.core.errors import Declined, UsageError
from stella.core.events import Emit, Event
from stella.fs.mounts import read_mountinfo
from stella.fs.observed import Memo
from stella.git.repository import Repository
from stella.ledger import Ledger
from stella.policy import CREDENTIAL_VARIABLES, PathPolicy
from stella.sandbox import WorkspaceSandbox

# Any other variable may name a cache, a credential or a git setting. These change from one call to
# the next, and the parts read none of them. A command gets them all the same.
_VOLATILE_VARIABLES = frozenset(
    (
        b"_",
        b"PWD",
        b"OLDPWD",
        b"SHLVL",
        b"HYPERFINE_RANDOMIZED_ENVIRONMENT_OFFSET",
        b"CODEX_TOOL_CALL_ID",
    )
)
_CREDENTIAL_NAMES = frozenset(map(os.fsencode, CREDENTIAL_VARIABLES))


class WarmParts:
    """The parts for one set of settings. One `Runtime` at a time borrows them."""

    def __init__(self, paths: PathPolicy, sandbox: SandboxSettings, ledger: LedgerSettings) -> None:
        self.paths = paths
        self.sandbox = WorkspaceSandbox(paths, sandbox, keeps_temp=True, is_resident=True)
        self.cancel = threading.Event()
        # The borrower's. It stays set if the borrower failed, and left the parts in doubt.
        self.emit: Emit | None = None
        self._ledger_settings = ledger
        self._ledger: Ledger | None = None

    def open_ledger(self) -> Ledger:
        if self._ledger is None:
            self._ledger = Ledger(self.paths, self._emit, self._ledger_settings, cancel=self.cancel)
        return self._ledger

    def give_back(self, *, has_open_run: bool) -> None:
        if self._ledger:
            self._ledger.end_session()
        if not has_open_run:
            self.emit = None

    def is_reusable(self) -> bool:
        return self.emit is None and (self._ledger is None or self._ledger.is_reusable())

    def close(self) -> None:
        with closing(self.sandbox):
            if self._ledger:
                self._ledger.close()

    def _emit(self, event: Event) -> None:
        if self.emit:
            self.emit(event)


class WarmCache:
    """One workspace's `WarmParts`, for the settings of the latest call."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # The caller's, as the daemon has adopted them. A prewarmed sandbox has inherited the umask.
        self.environment: dict[bytes, bytes] = {}
        self.umask = 0
        self.builds = 0
        self._key: object = None
        self._variables: dict[bytes, bytes] = {}
        self._git = Memo(_git_folders)
        self._parts: WarmParts | None = None

    def require_workspace(self, named: str | None) -> None:
        """Decline a call that is for another workspace, or for none."""
        with log.suppress(UsageError):
            if find_workspace(named) == self.root:
                return
        raise Declined("the workspace differs")

    def borrow(
        self,
        emit: Emit,
        root: Path,
        sandbox: SandboxSettings,
        ledger: LedgerSettings,
        control_files: tuple[str, ...],
        state_dir: Path | None,
        *,
        launches: bool = True,
    ) -> WarmParts:
        """One that `launches` nothing needs only the variables that the policy and ledger read.

        An agent gives its hooks other variables than its commands, and they come by turns.
        """
        variables = self.environment.copy()
        for name in _VOLATILE_VARIABLES:
            variables.pop(name, None)
        is_same = variables == self._variables or (
            not launches and _read_by_policy(variables) == _read_by_policy(self._variables)
        )
        key = (root, sandbox, ledger, control_files, state_dir, self._surroundings(root))
        if not (self._parts and is_same and key == self._key and self._parts.is_reusable()):
            self.close()
            paths = PathPolicy(root, sandbox, ledger, control_files, state_dir)
            self._key, self._parts = key, WarmParts(paths, sandbox, ledger)
            self._variables = variables
            self.builds += 1
        self._parts.emit = emit
        return self._parts

    def drop_if_in_doubt(self) -> None:
        """After a call. This frees the lock of a run that was left open, for anyone to recover."""
        if self._parts and not self._parts.is_reusable():
            self.close()

    def reap(self) -> None:
        if self._parts:
            self._parts.sandbox.reap()

    def close(self) -> None:
        parts, self._parts = self._parts, None
        if parts:
            parts.close()

    def _surroundings(self, root: Path) -> object:
        """All that the parts are built from, besides the settings and the variables."""
        # inotify does not report a mount, and goes on watching the folder that it covers.
        mounts = read_mountinfo()
        return self.umask, self._git.get(root), os.path.realpath(user_scope()), mounts


def _read_by_policy(variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Those that the policy and git's config read. A test traces both, to keep this whole."""
    names = (x for x in variables if x in _CREDENTIAL_NAMES or x.startswith(b"GIT_CONFIG"))
    return {name: variables[name] for name in names}


def _git_folders(root: Path) -> object:
    repository = Repository.around(str(root), skip_home=True)
    return repository and (repository.top, repository.verified_common_dir())
