"""What every part of the foundry shares."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from stella.config.locations import STATE_FOLDER, StoreLocation, user_scope
from stella.config.settings import Settings
from stella.core import log
from stella.core.errors import SandboxError
from stella.core.guarantees import Guarantee
from stella.policy import NetworkPolicy
from stella.sandbox import WorkspaceSandbox
from stella.store import Lock, Store
from stella.store.tools import ToolState, tool_states
from stella.tools.custom.command import CommandTemplate
from stella.tools.custom.manifest import PROPOSED_FOLDER, TOOLS_FOLDER, Manifest

# "Isolation" means these guarantees, which a script needs if no person has read it.
_ISOLATION = (Guarantee.NETWORK, Guarantee.WRITES)


class FoundryContext:
    """One workspace's tool folders, settings and store. A variable of it is named `foundry`."""

    def __init__(self, root: Path, settings: Settings, state_dir: Path | None = None) -> None:
        """Without `use_store`, it opens its own store when first needed, and must be closed."""
        self.root, self.location = root, StoreLocation(root, state_dir)
        self.settings, self.sandbox_settings = settings.foundry, settings.sandbox
        self._bash_timeout_ms = settings.run.bash_timeout_ms
        self.project_folder = root / STATE_FOLDER / TOOLS_FOLDER
        # The foundry's own. It is the project's, unless `--state-dir` has moved the store.
        self.tools_folder = self.location.folder / TOOLS_FOLDER
        self.proposed_folder = self.tools_folder / PROPOSED_FOLDER
        self.user_folder = user_scope() / TOOLS_FOLDER
        self.installed_folders = self.tools_folder, self.project_folder, self.user_folder
        self._store: Store | None = None

    @property
    def store(self) -> Store:
        self._store = self._store or Store(self.location)
        return self._store

    def use_store(self, store: Store) -> None:
        """Use a session's store from now on."""
        self._store = store

    @property
    def has_store(self) -> bool:
        return self._store is not None or Store.exists(self.location)

    def states(self) -> dict[str, ToolState]:
        """Every adopted tool, by name. This never creates a store."""
        return tool_states(self.store) if self.has_store else {}

    @cached_property
    def not_enforced(self) -> tuple[Guarantee, ...]:
        """The guarantees of isolation that this machine's sandbox lacks."""
        with closing(WorkspaceSandbox.standalone(self.root, self.sandbox_settings)) as sandbox:
            try:
                _, guarantees = sandbox.enforced(NetworkPolicy.DENY)
            except SandboxError as error:
                log.ignored(error)
                return _ISOLATION
        return tuple(each for each in _ISOLATION if each not in guarantees)

    def template(self, manifest: Manifest, script: bytes) -> CommandTemplate:
        """How a foundry tool is launched, in a call or in a witness."""
        return CommandTemplate(manifest, self.root, script, self._bash_timeout_ms)

    def network_policy(self, name: str, *, use_allowlist: bool, must_deny: bool) -> NetworkPolicy:
        """The network that a foundry tool gets, in a call or in a witness."""
        if use_allowlist and name in self.settings.network_allowlist:
            return (
                NetworkPolicy.LISTED if self.sandbox_settings.allow_hosts else NetworkPolicy.ALLOW
            )
        return NetworkPolicy.DENY if must_deny else NetworkPolicy.DENY_IF_POSSIBLE

    @contextmanager
    def locked(self, name: str = "tools") -> Iterator[None]:
        """Keep other processes out. The default lock covers tools' files, versions and switches."""
        lock = Lock(self.store, name)
        lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def close(self) -> None:
        if self._store:
            self._store.close()
