"""Make a version current, in the store and on disk, whole or not at all.

The store's commit decides. If the process dies after it, whoever looks next places the files.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.foundry.context import FoundryContext
from stella.foundry.pairs import Pair, paths_of, remove_pair, write_pair
from stella.store.tools import Switch, ToolState, Version, append_version, bytes_of, mark_placed
from stella.tools.custom.manifest import ManifestError, read_tool_file

_DRAFT = r"\.\w+\.(toml|sh)\.new"


def install(
    workshop: FoundryContext,
    name: str,
    version: Version,
    pair: Pair,
    switch: Switch,
    needs_isolation: bool,
) -> None:
    """The caller holds the workshop's lock."""

    def commit() -> None:
        files = pair.manifest, pair.script
        append_version(workshop.store, name, version, files, switch, needs_isolation)

    with uninterrupted():
        write_pair(workshop.tools_folder, name, pair, commit)
        _settle(workshop, name, pair)


def needs_placing(workshop: FoundryContext, states: Iterable[ToolState]) -> bool:
    """Whether an adoption or a rollback is under way, or was when its process died."""
    return not all(state.is_placed for state in states) or bool(_drafts(workshop))


def finish_placing(workshop: FoundryContext) -> None:
    with workshop.locked():
        # Whoever wrote these held the lock, and so has died.
        for draft in _drafts(workshop):
            with suppress(OSError):
                draft.unlink()
        for name, state in workshop.states().items():
            # If the files still cannot be written, the gate holds the tool back and says why.
            with suppress(StellaError):
                if not state.is_placed:
                    pair = Pair(*bytes_of(workshop.store, name, state.version))
                    write_pair(workshop.tools_folder, name, pair)
                    _settle(workshop, name, pair)


def unstage(workshop: FoundryContext, name: str, pair: Pair) -> None:
    """A staged pair with other bytes is somebody's work, and stays."""
    staged = zip(paths_of(workshop.staging_folder, name), (pair.manifest, pair.script), strict=True)
    with suppress(ManifestError):
        # Only one of the two is there if a process died between their removals.
        if all(read_tool_file(path) == data for path, data in staged if os.path.lexists(path)):
            remove_pair(workshop.staging_folder, name)


def _drafts(workshop: FoundryContext) -> list[Path]:
    """The files that `write_pair` makes before it renames them."""
    drafts = []
    for folder in (workshop.tools_folder, workshop.staging_folder):
        with suppress(OSError):
            drafts += [folder / name for name in os.listdir(folder) if re.fullmatch(_DRAFT, name)]
    return drafts


def _settle(workshop: FoundryContext, name: str, pair: Pair) -> None:
    unstage(workshop, name, pair)
    mark_placed(workshop.store, name)
