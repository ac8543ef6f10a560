"""What every part of the foundry works with: the folders, the policy, the store and the machine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from stella.config.locations import STATE_FOLDER, user_scope
from stella.config.settings import Settings
from stella.core.errors import SandboxError
from stella.sandbox import Sandbox
from stella.store import Store
from stella.store.locks import Lock
from stella.store.tools import ToolState, tool_states
from stella.tools.custom.manifest import STAGING_FOLDER, TOOLS_FOLDER

# What it takes to run a script that no person has read.
ISOLATION = ("network", "writes")


class FoundryContext:
    def __init__(self, root: Path, settings: Settings, store: Store | None = None) -> None:
        """Without a `store`, it opens its own when one is first needed, and must be closed."""
        self.root = root
        self.settings = settings
        self.policy = settings.foundry
        self.tools_folder = root / STATE_FOLDER / TOOLS_FOLDER
        self.staging_folder = self.tools_folder / STAGING_FOLDER
        self.user_folder = user_scope() / TOOLS_FOLDER
        self._store = store

    @property
    def store(self) -> Store:
        self._store = self._store or Store(self.root)
        return self._store

    def use_store(self, store: Store) -> None:
        """Use a session's store from now on."""
        self._store = store

    @property
    def has_store(self) -> bool:
        return self._store is not None or Store.exists(self.root)

    def states(self) -> dict[str, ToolState]:
        """Every adopted tool. Looking never creates a store."""
        return tool_states(self.store) if self.has_store else {}

    @cached_property
    def not_enforced(self) -> tuple[str, ...]:
        """The parts of isolation that this machine lacks."""
        with closing(Sandbox.standalone(self.root, self.settings.sandbox)) as sandbox:
            try:
                _, guarantees = sandbox.enforced()
            except SandboxError:
                return ISOLATION
        return tuple(each for each in ISOLATION if each not in guarantees)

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
