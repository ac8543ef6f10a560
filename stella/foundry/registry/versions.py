"""A foundry tool's two files, and how a version becomes current in both the store and the folder.

Both temp files are written, then the store commits the version, then both are renamed into place.
If the process dies after the commit, the next one to list the tools writes the files from the
store. Whoever writes holds `FoundryContext.locked()`.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.diff import digest
from stella.foundry.context import FoundryContext
from stella.fs.files import AtomicReplace
from stella.store import tools
from stella.store.tools import Switch, ToolState, Version, Witness
from stella.tools.custom.manifest import ManifestError, read_tool_file

_TEMP_FILE = r"\.\w+\.(toml|sh)\.new"


class ToolFiles(NamedTuple):
    """The contents of a foundry tool's `NAME.toml` and `NAME.sh`."""

    manifest: bytes
    script: bytes

    @property
    def digests(self) -> tuple[str, str]:
        return digest(self.manifest), digest(self.script)


def tool_paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.toml", folder / f"{name}.sh"


def has_files(folder: Path, name: str) -> bool:
    return any(map(os.path.lexists, tool_paths(folder, name)))


def read_files(folder: Path, name: str) -> ToolFiles:
    return ToolFiles(*map(read_tool_file, tool_paths(folder, name)))


def digests_of(record: ToolState | Version | Witness) -> tuple[str, str]:
    return record.manifest_digest, record.script_digest


def digests_in(folder: Path, name: str) -> tuple[str, str] | None:
    with suppress(ManifestError):
        return read_files(folder, name).digests
    return None


def write_files(
    folder: Path, name: str, files: ToolFiles, commit: Callable[[], None] = lambda: None
) -> None:
    """Replace both files. What is likely to fail comes before `commit`, and only renames after."""
    try:
        if link := next(filter(Path.is_symlink, (folder.parent, folder)), None):
            raise StellaError(f"{link} is a symlink, which Stella never writes through; remove it")
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            paths = tool_paths(folder, name)
            manifest, script = (
                stack.enter_context(AtomicReplace(path, folder / f".{path.name}.new"))
                for path in paths
            )
            for path, replace, data in zip(paths, (manifest, script), files, strict=True):
                if path.is_dir() and not path.is_symlink():
                    raise StellaError(f"{path} is a folder; move it away and try again")
                # A process that died may have left its temp file.
                replace.discard()
                replace.write([data])
            commit()
            script.commit()
            # The manifest last, since it is what makes a tool visible.
            manifest.commit()
    except OSError as error:
        path = error.filename or folder
        raise StellaError(f"cannot write {path}: {error.strerror}; fix that and retry") from None


def install(
    foundry: FoundryContext,
    name: str,
    version: Version,
    files: ToolFiles,
    switch: Switch,
    needs_isolation: bool,
) -> None:
    def commit() -> None:
        tools.append_version(foundry.store, name, version, files, switch, needs_isolation)

    with uninterrupted():
        _install_files(foundry, name, files, commit)


def recover(foundry: FoundryContext) -> None:
    """Finish the installs that were committed, and remove the temp files of the others."""
    is_placed = all(state.is_placed for state in foundry.states().values())
    # Taking the lock would create a store, and without one no install has begun.
    if not foundry.has_store or (is_placed and not _temp_files(foundry)):
        return
    with foundry.locked():
        # Whoever wrote these held the lock, and so has died.
        _unlink(_temp_files(foundry))
        for name, state in foundry.states().items():
            # If the files still cannot be written, the gate holds the tool back and says why.
            with suppress(StellaError):
                if not state.is_placed:
                    files = ToolFiles(*tools.bytes_of(foundry.store, name, state.version))
                    _install_files(foundry, name, files, lambda: None)


def remove_proposed(foundry: FoundryContext, name: str, files: ToolFiles) -> None:
    """Remove the proposed copy of these files. One with other bytes is somebody's work."""
    paths = tool_paths(foundry.proposed_folder, name)
    # Only one of the two is there if a process died between their removals.
    found = {path: data for path, data in zip(paths, files, strict=True) if os.path.lexists(path)}
    with suppress(ManifestError):
        if all(read_tool_file(path) == data for path, data in found.items()):
            _unlink(found)


def _install_files(
    foundry: FoundryContext, name: str, files: ToolFiles, commit: Callable[[], None]
) -> None:
    write_files(foundry.tools_folder, name, files, commit)
    remove_proposed(foundry, name, files)
    tools.mark_placed(foundry.store, name)


def _temp_files(foundry: FoundryContext) -> list[Path]:
    found = []
    for folder in filter(os.path.lexists, (foundry.tools_folder, foundry.proposed_folder)):
        with suppress(OSError):
            found += [path for path in folder.iterdir() if re.fullmatch(_TEMP_FILE, path.name)]
    return found


def _unlink(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
