"""Make a version current, in the store and on disk, whole or not at all.

The store's commit decides. If the process dies after it, whoever looks next places the files.
"""

from contextlib import suppress

from stella.core.errors import StellaError
from stella.core.signals import uninterrupted
from stella.foundry.pairs import Pair, digests_in, remove_pair, write_pair
from stella.foundry.workshop import Workshop
from stella.store.tools import Switch, Version, append_version, bytes_of, mark_placed


def install(
    workshop: Workshop,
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


def finish_placing(workshop: Workshop) -> None:
    with workshop.locked():
        for name, state in workshop.states().items():
            # If the files still cannot be written, the gate holds the tool back and says why.
            with suppress(StellaError):
                if not state.is_placed:
                    pair = Pair(*bytes_of(workshop.store, name, state.version))
                    write_pair(workshop.tools_folder, name, pair)
                    _settle(workshop, name, pair)


def unstage(workshop: Workshop, name: str, pair: Pair) -> None:
    """A staged pair with other bytes is somebody's work, and stays."""
    if digests_in(workshop.staging_folder, name) == pair.digests:
        remove_pair(workshop.staging_folder, name)


def _settle(workshop: Workshop, name: str, pair: Pair) -> None:
    unstage(workshop, name, pair)
    mark_placed(workshop.store, name)
